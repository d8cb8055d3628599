"""Takes over at the moment when uvicorn would start its server, and gets the process ready to be forked."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import os
import sys
import threading
from typing import Any, Callable, NoReturn

from . import buffers, descriptors, idle_loops, randomness, unforkable
from .after_import import after_import
from .importer import Importer

# If the first module is in use, every worker would import the second for itself.
LAZY_IMPORTS = [
    ("asyncio", "concurrent.futures.thread"),
    ("asyncio", "encodings.idna"),
    ("anyio", "anyio._backends._asyncio"),
    ("anyio", "anyio.to_thread"),
    ("numpy", "numpy.random"),
]


def watch(importer: Importer) -> None:
    after_import("uvicorn", functools.partial(_change_uvicorn, importer))


def _change_uvicorn(importer: Importer, uvicorn: Any) -> None:
    plain_configure, plain_run, plain_serve = uvicorn.Config.__init__, uvicorn.Server.run, uvicorn.Server.serve

    @functools.wraps(plain_configure)
    def configure(config: Any, *args: object, **options: object) -> None:
        plain_configure(config, *args, **options)
        if not importer.is_importing():
            return
        importer.has_reached_uvicorn = True
        if config.reload:
            importer.refuse("uvicorn's --reload cannot be preloaded. Remove it, and use `session-gateway restart`.")
        if config.workers > 1:
            importer.refuse(
                f"uvicorn is told to run {config.workers} workers, but the gateway forks the workers itself. "
                "Remove --workers, or the variable WEB_CONCURRENCY."
            )

    @functools.wraps(plain_run)
    def run(server: Any, *args: object, **options: object) -> object:
        if not importer.is_importing():
            return plain_run(server, *args, **options)
        if threading.current_thread() is not threading.main_thread():
            name = threading.current_thread().name
            importer.refuse(f"uvicorn runs in the thread {name!r}, which cannot be forked. Run it in the main thread.")
        _become_fork_server(importer, server, plain_run)

    @functools.wraps(plain_serve)
    async def serve(server: Any, *args: object, **options: object) -> None:
        if importer.is_importing():
            importer.refuse(
                "The app awaits uvicorn's Server.serve() in a running event loop, which cannot be forked. "
                "Call uvicorn.run() or Server.run() instead."
            )
        await plain_serve(server, *args, **options)

    uvicorn.Config.__init__, uvicorn.Server.run, uvicorn.Server.serve = configure, run, serve


def _become_fork_server(importer: Importer, server: Any, run: Callable[..., object]) -> NoReturn:
    # These import asyncio, which a launcher that never reaches uvicorn should not pay for.
    from .fork_server import ForkServer
    from .worker import Template

    if not server.config.loaded:
        server.config.load()
    _import_ahead(server.config)
    _make_import_paths_absolute()
    unforkable.wait_for_threads()
    gc.unfreeze()
    gc.collect()
    randomness.find_generators(gc.get_objects())
    loops = idle_loops.suspend(gc.get_objects())
    files = buffers.find_files(gc.get_objects())
    numbers = descriptors.list_open() - importer.inherited_descriptors
    left_open = [descriptors.Descriptor.inspect(number) for number in sorted(numbers)]
    if reason := unforkable.explain(left_open, importer.temporary_files()):
        importer.refuse(reason)
    template = Template(server, run, left_open, files, loops)
    buffers.flush(files)
    # A collection writes to each object that it visits, which would make a worker copy the pages that it shares.
    gc.freeze()
    ForkServer(importer, template).run()


def _import_ahead(config: Any) -> None:
    names = [name for user, name in LAZY_IMPORTS if user in sys.modules]
    if config.loop in ("auto", "asyncio", "uvloop"):
        names.append(f"uvicorn.loops.{config.loop}")
    if config.loop == "auto":
        names += ["uvicorn.loops.asyncio", "uvicorn.loops.uvloop"]
    for name in names:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)


def _make_import_paths_absolute() -> None:
    """A worker may change its directory, and import more of the app afterwards."""
    packages = [vars(module).get("__path__") for module in list(sys.modules.values()) if type(module) is type(sys)]
    for paths in (sys.path, *packages):
        if isinstance(paths, list):
            # Editable installs put names on sys.path that are no paths, and that only their own hooks understand.
            paths[:] = [os.path.abspath(path) if path == "" or os.path.exists(path) else path for path in paths]
