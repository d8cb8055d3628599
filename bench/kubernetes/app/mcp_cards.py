"""An MCP server that counts each session's calls, with a card that is drawn at the first and that only peek shows."""

import random
import uuid
from collections import Counter

from mcp.server.fastmcp import Context, FastMCP

server = FastMCP("cards", log_level="WARNING")
counts = Counter()
cards = {}


@server.tool()
def count(ctx: Context) -> int:
    cards.setdefault(ctx.session, f"{random.random()} {uuid.uuid4()}")
    counts[ctx.session] += 1
    return counts[ctx.session]


@server.tool()
def peek(ctx: Context) -> str:
    return cards[ctx.session]


app = server.streamable_http_app()
