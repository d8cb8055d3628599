"""An app that imports NumPy and pandas. `app` is for uvicorn, and `wsgi` does the same for gunicorn's own worker."""

import json

import numpy
import pandas
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

frames = []


def answer(path):
    if path == "/seed":
        frames.append(pandas.DataFrame(numpy.random.default_rng().random((8, 4))))
    return {"frames": len(frames)}


async def endpoint(request):
    return JSONResponse(answer(request.url.path))


app = Starlette(routes=[Route(path, endpoint, methods=["POST"]) for path in ("/seed", "/call", "/close")])


def wsgi(environ, start_response):
    environ["wsgi.input"].read()
    body = json.dumps(answer(environ["PATH_INFO"])).encode()
    start_response("200 OK", [("content-type", "application/json"), ("content-length", str(len(body)))])
    return [body]
