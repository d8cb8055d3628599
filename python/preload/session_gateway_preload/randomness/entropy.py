"""The source of a worker's randomness: the system, or else streams that are derived from the session's seed.

Each stream has a name, and its values are HMACs of that name and a count, so no value tells of another or of the seed.
A generator is seeded from the stream named after the function that made it. What other code makes, which may vary with
a cache or with the number of probes, therefore changes nothing for that generator.
"""

from __future__ import annotations

import hmac
import itertools
import os
import sys
from types import FrameType
from typing import Iterator

_LIBRARIES = ("random", "numpy.random", __name__.partition(".")[0])

_key: bytes | None = None
_counts: dict[str, Iterator[int]] = {}
_fork_count = 0
_is_tracking = True


def is_seeded() -> bool:
    return _key is not None


def is_tracking() -> bool:
    """Whether the generators will be seeded again, so that new ones must be noted."""
    return _is_tracking


def stop_tracking() -> None:
    global _is_tracking
    _is_tracking = False


def restart(seed: bytes | None, phase: str) -> None:
    global _key, _fork_count
    _key = seed and hmac.digest(seed, phase.encode(), "sha256")
    _fork_count = 0
    _counts.clear()


def count_fork() -> None:
    global _fork_count
    _fork_count += 1


def branch() -> None:
    """Gives a worker's child streams that differ from its parent's and its siblings'."""
    restart(_key, f"fork {_fork_count}")
    stop_tracking()


def draw(stream: str, bits: int = 128) -> int:
    """The stream's next value, of at most 256 bits."""
    if _key is None:
        data = os.urandom(32)
    else:
        count = next(_counts.setdefault(stream, itertools.count()))
        data = hmac.digest(_key, f"{count} {stream}".encode(), "sha256")
    return int.from_bytes(data, "big") >> (256 - bits)


def caller() -> str:
    """The name of the function that is making a generator."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if not any(f"{module}.".startswith(f"{library}.") for library in _LIBRARIES):
            return f"{module}:{frame.f_code.co_name}"
        frame = frame.f_back
    return ""
