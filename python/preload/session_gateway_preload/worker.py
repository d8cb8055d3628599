"""Turns a fork into a worker, which serves until it is stopped and never returns into the importing program."""

from __future__ import annotations

import atexit
import gc
import os
import signal
import socket
import sys
import tempfile
import traceback
import weakref
from typing import Any, Callable, Iterable, NoReturn

from . import buffers, gym, idle_loops, quiet_server, randomness
from .channel import ForkRequest
from .descriptors import Descriptor

OWNER_HEADER = b"x-ng-session-owner"
STARTUP_FAILURE = 3
"""uvicorn's exit code for a lifespan that failed."""


class Template:
    """The server as the import left it, from which each worker starts."""

    def __init__(
        self, server: Any, run: Callable[..., object], left_open: list[Descriptor], files: list[Any], loops: list[Any]
    ) -> None:
        self.backlog: int = server.config.backlog
        self._server = server
        self._run = run
        self._left_open = left_open
        self._files = files
        self._loops = loops
        quiet_server.quieten(server)

    def serve(self, request: ForkRequest, listener: socket.socket, signal_mask: Iterable[int]) -> NoReturn:
        code = 1
        try:
            _forget_exit_handlers()
            self._prepare(request)
            # uvicorn has handlers of its own while it serves. Afterwards it raises the signal again, for these.
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, self._stop)
            signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)
            gym.connect_to_ray()
            self._run_server(listener)
            code = 0 if self._server.started else STARTUP_FAILURE
        except SystemExit as stop:
            code = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        except BaseException:
            traceback.print_exc()
        finally:
            atexit._run_exitfuncs()
            buffers.flush([*self._files, *buffers.find_files(gc.get_objects())])
            os._exit(code)

    def _prepare(self, request: ForkRequest) -> None:
        for descriptor in self._left_open:
            descriptor.make_private()
        idle_loops.resume(self._loops)
        _apply_environment(request.env)
        if request.cwd:
            os.chdir(request.cwd)
            os.environ["PWD"] = request.cwd
        seed = bytes.fromhex(request.seed) if request.seed else None
        randomness.start_worker(seed)
        if seed:
            self._server.config.loaded_app = _seed_on_first_request(self._server.config.loaded_app, seed)

    def _run_server(self, listener: socket.socket) -> None:
        if self._loops and sys.version_info < (3, 10):
            # In these versions, a lock or queue that the import made belongs to the import's loop.
            self._loops[0].run_until_complete(self._server.serve(sockets=[listener]))
        else:
            self._run(self._server, sockets=[listener])

    def _stop(self, *_: object) -> None:
        self._server.should_exit = True


def _forget_exit_handlers() -> None:
    """The import's handlers would remove what other workers still use. Those that this worker registers do run."""
    atexit._clear()
    finalize: Any = weakref.finalize
    finalize._registry.clear()
    finalize._registered_with_atexit = False


def _apply_environment(env: dict[str, str]) -> None:
    has_own_tempdir = tempfile.tempdir not in (None, os.environ.get("TMPDIR"))
    os.environ.update(env)
    if not has_own_tempdir:
        tempfile.tempdir = env.get("TMPDIR")
    vars(tempfile)["_name_sequence"] = None


def _seed_on_first_request(app: Any, seed: bytes) -> Any:
    """The gateway's probes draw random numbers too, and how many of them come first varies. They lack the header."""
    is_seeded = False

    async def seeding_app(scope: dict[str, Any], receive: object, send: object) -> object:
        nonlocal is_seeded
        if not is_seeded and any(name == OWNER_HEADER for name, _ in scope.get("headers", ())):
            is_seeded = True
            randomness.start_session(seed)
        return await app(scope, receive, send)

    return seeding_app
