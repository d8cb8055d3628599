"""Makes an idle uvicorn sleep. Its ten ticks a second would cost a thousand workers more than a core.

A tick notices `should_exit` and the limit on requests, and renews the Date header. Here a change to either of the first
two wakes the server, and the header is made when a reply needs it.
"""

from __future__ import annotations

import asyncio
import functools
import signal
import time
from email.utils import formatdate
from typing import Any, Callable

TICK_INTERVAL_S = 30


def quieten(server: Any) -> None:
    config = server.config
    wake: Callable[[], object] | None = None

    def waking_property(name: str) -> property:
        def set_value(owner: object, value: object) -> None:
            vars(owner)[name] = value
            if wake:
                wake()

        return property(lambda owner: vars(owner)[name], set_value)

    async def main_loop(self: Any) -> None:
        nonlocal wake
        loop, woken = asyncio.get_running_loop(), asyncio.Event()
        # Only a loop that handles some signal is woken by one that arrives just before it sleeps, or on another thread.
        if signal.getsignal(signal.SIGURG) == signal.SIG_DFL:
            loop.add_signal_handler(signal.SIGURG, woken.set)
        wake = functools.partial(loop.call_soon_threadsafe, woken.set)
        try:
            while not await self.on_tick(0):
                timer = loop.call_later(TICK_INTERVAL_S, woken.set)
                await woken.wait()
                woken.clear()
                timer.cancel()
        finally:
            wake = None

    def default_headers(_state: object) -> list[tuple[bytes, bytes]]:
        date = [(b"date", _format_date(int(time.time())))] if getattr(config, "date_header", True) else []
        return [*date, *config.encoded_headers]

    state_changes = {"default_headers": property(default_headers, lambda _state, _headers: None)}
    if config.limit_max_requests is not None:
        state_changes["total_requests"] = waking_property("total_requests")
    _extend(server.server_state, state_changes)
    _extend(server, {"should_exit": waking_property("should_exit"), "main_loop": main_loop})


def _extend(instance: object, members: dict[str, Any]) -> None:
    instance.__class__ = type(type(instance).__name__, (type(instance),), members)


@functools.lru_cache(maxsize=1)
def _format_date(seconds: int) -> bytes:
    return formatdate(seconds, usegmt=True).encode()
