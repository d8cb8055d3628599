"""The counter of the tests, with a card that is drawn at the seed and that only /peek shows."""

import random
import uuid

import counter
from starlette.requests import Request

cards = {}


async def seed(request: Request):
    reply = await counter.seed(request)
    cards[request.session["session_id"]] = f"{random.random()} {uuid.uuid4()}"
    return reply


async def peek(request: Request):
    return {"card": cards.get(request.session["session_id"])}


counter.ROUTES[:0] = [("POST", "/seed_session", seed), ("POST", "/peek", peek)]
app = counter.light
