"""Event loops that the import made and is not using, as `asyncio.get_event_loop()` does.

Such a loop holds a selector and a pair of sockets. They are closed before any fork, and each worker makes its own.
"""

from __future__ import annotations

import selectors
import sys
from typing import Any


def suspend(objects: list[Any]) -> list[Any]:
    loop_class = sys.modules["asyncio.selector_events"].BaseSelectorEventLoop
    loops = [each for each in objects if issubclass(type(each), loop_class)]
    idle = [loop for loop in loops if not loop.is_closed() and len(loop._selector.get_map()) == 1]
    for loop in idle:
        loop._close_self_pipe()
        loop._selector.close()
    return idle


def resume(loops: list[Any]) -> None:
    for loop in loops:
        loop._selector = selectors.DefaultSelector()
        loop._make_self_pipe()
