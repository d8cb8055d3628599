"""A WSGI app that keeps a list for each user, and silently starts an empty one for a user that it never saw."""

import json
import os
import random
from collections import defaultdict
from urllib.parse import parse_qsl

baskets = defaultdict(list)


def app(environ, start_response):
    query = dict(parse_qsl(environ["QUERY_STRING"]))
    items = baskets[query["user"]] if "user" in query else []
    if "item" in query:
        items.append(query["item"] + (f" {random.random()}" if "draw" in query else ""))
    body = json.dumps(items).encode()
    headers = [("content-type", "application/json"), ("content-length", str(len(body)))]
    if "PER_SESSION" in os.environ:
        headers.append(("x-users-of-process", str(len(baskets))))
    start_response("200 OK", headers)
    return [body]
