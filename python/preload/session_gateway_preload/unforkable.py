"""Finds what the import left that a fork would lose, or that all forks would share."""

from __future__ import annotations

import contextlib
import os
import socket
import stat
import sys
import threading
import time
from typing import Iterator

from .descriptors import Descriptor

MAX_NAMED = 8
THREADS_TIMEOUT_S = 0.5


def explain(descriptors: list[Descriptor], temporary_files: list[str]) -> str | None:
    """Why the import cannot be forked, or None if it can."""
    found = [
        *_threads(),
        *_cuda(),
        *_shared_memory(),
        *filter(None, map(_describe, descriptors)),
        *(f"{path} in its temporary directory" for path in temporary_files),
    ]
    if not found:
        return None
    names = list(dict.fromkeys(found))
    if len(names) > MAX_NAMED:
        names[MAX_NAMED:] = [f"and {len(names) - MAX_NAMED} more"]
    return (
        f"The import left what cannot be forked: {'; '.join(names)}. "
        "Move the code that makes it into the app's lifespan, which runs in each worker, or turn preload off."
    )


def wait_for_threads() -> None:
    """Lets a thread that is about to end do so, so that the verdict does not depend on a race."""
    deadline = time.monotonic() + THREADS_TIMEOUT_S
    while len(sys._current_frames()) > 1 and time.monotonic() < deadline:
        time.sleep(0.01)


def _threads() -> Iterator[str]:
    """Native threads do not count: NumPy's import leaves some, and its libraries start them again after a fork."""
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    for ident, frame in sys._current_frames().items():
        if ident != threading.get_ident():
            yield f"the running thread {names.get(ident, frame.f_code.co_name)!r}"


def _cuda() -> Iterator[str]:
    cuda = sys.modules.get("torch.cuda")
    if cuda and cuda.is_initialized():
        yield "CUDA in use by PyTorch"


def _shared_memory() -> Iterator[str]:
    with contextlib.suppress(FileNotFoundError), open("/proc/self/maps", errors="replace") as maps:
        for line in maps:
            _range, permissions, _offset, _device, _inode, *name = line.rstrip().split(maxsplit=5)
            if permissions[1] == "w" and permissions[3] == "s":
                yield f"shared writable memory (an mmap, or a value or lock of multiprocessing) at {''.join(name)}"


def _describe(descriptor: Descriptor) -> str | None:
    if descriptor.is_output:
        return None
    if stat.S_ISSOCK(descriptor.mode):
        return _describe_socket(descriptor.number)
    if stat.S_ISFIFO(descriptor.mode):
        return f"a pipe ({descriptor.name})"
    if descriptor.name.startswith("anon_inode:"):
        return f"an event loop or a watcher ({descriptor.name})"
    if descriptor.name.startswith("/dev/nvidia-uvm"):
        return f"CUDA in use ({descriptor.name})"
    if not descriptor.is_file:
        return None
    with contextlib.suppress(OSError):
        if os.pread(descriptor.number, 16, 0) == b"SQLite format 3\0":
            return f"the open database {descriptor.name}"
    if descriptor.overwrites:
        return f"the file {descriptor.name}, open for writing (a log may be opened for appending)"
    return None


def _describe_socket(number: int) -> str | None:
    with socket.socket(fileno=os.dup(number)) as copy:
        with contextlib.suppress(OSError):
            return f"a socket connected to {_format_address(copy.getpeername())}"
        # A client of StatsD or syslog only sends datagrams, each with its address, so workers can share its socket.
        if copy.type == socket.SOCK_DGRAM:
            return None
        return f"a socket at {_format_address(copy.getsockname())}"


def _format_address(address: object) -> str:
    return f"{address[0]}:{address[1]}" if isinstance(address, tuple) else str(address or "an unnamed address")
