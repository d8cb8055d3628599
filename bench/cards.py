"""A game that lives in globals and draws its cards face down. It notes each draw in a log that only the benchmark reads."""

import asyncio
import json
import os
import random
import subprocess
import uuid
from contextlib import asynccontextmanager

import numpy
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

generator = numpy.random.default_rng()
cards = []


def note(request, **fields):
    line = {"worker": os.environ["SESSION_GATEWAY_WORKER_ID"], "pid": os.getpid(), **fields}
    with open(os.path.join(os.environ["FIXTURE_DIR"], "events"), "a") as log:
        log.write(json.dumps({**line, "session": request.headers.get("x-session-id")}) + "\n")


async def draw(request):
    cards.append(f"{random.random()} {generator.random()} {uuid.uuid4()}")
    note(request, count=len(cards), card=cards[-1])
    with open("drawn", "a") as file:
        file.write("x")
    await asyncio.sleep(0.01)
    return JSONResponse({"count": len(cards)})


async def seed(request):
    # A seed that the client sends again comes to the same worker.
    if cards:
        note(request)
        return JSONResponse({"count": len(cards)})
    subprocess.Popen(["sleep", "3600"], start_new_session=True)
    return await draw(request)


async def show(request):
    note(request)
    return JSONResponse({"cards": cards, "file": os.path.getsize("drawn")})


async def close(request):
    note(request)
    return JSONResponse({})


@asynccontextmanager
async def lifespan(app):
    # This leaves time to kill a worker while it boots.
    await asyncio.sleep(0.03)
    yield


routes = [Route(f"/{each.__name__}", each, methods=["POST"]) for each in (seed, draw, show, close)]
app = Starlette(routes=routes, lifespan=lifespan)
