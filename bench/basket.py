"""A WSGI app that keeps a list for each user, and silently starts an empty one for a user that it never saw."""

import json
from collections import defaultdict
from urllib.parse import parse_qsl

baskets = defaultdict(list)


def app(environ, start_response):
    query = dict(parse_qsl(environ["QUERY_STRING"]))
    items = baskets[query.get("user")]
    if "item" in query:
        items.append(query["item"])
    body = json.dumps(items).encode()
    start_response("200 OK", [("content-type", "application/json"), ("content-length", str(len(body)))])
    return [body]
