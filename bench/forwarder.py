"""Forwards under uvicorn with aiohttp, as Python workers that route among themselves do. No session logic."""

import itertools
import os

import aiohttp

HOP_BY_HOP = {b"connection", b"keep-alive", b"transfer-encoding"}
sessions = None


async def app(scope, receive, send):
    global sessions
    if sessions is None:
        connectors = [aiohttp.UnixConnector(path, limit=0) for path in os.environ["SOCKETS"].split()]
        sessions = itertools.cycle([aiohttp.ClientSession(connector=c, cookie_jar=aiohttp.DummyCookieJar()) for c in connectors])
    body, more = b"", True
    while more:
        message = await receive()
        body += message.get("body", b"")
        more = message.get("more_body")
    headers = [(name.decode(), value.decode()) for name, value in scope["headers"] if name not in HOP_BY_HOP]
    async with next(sessions).request(scope["method"], "http://worker" + scope["path"], headers=headers, data=body) as reply:
        kept = [(name, value) for name, value in reply.raw_headers if name.lower() not in HOP_BY_HOP]
        await send({"type": "http.response.start", "status": reply.status, "headers": kept})
        async for piece in reply.content.iter_any():
            await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body"})
