"""Writes out what files still hold in memory. Every fork would write it again, and `os._exit` would lose it."""

from __future__ import annotations

import contextlib
import io
import sys
from typing import Any, Iterable

_CLASSES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


def find_files(objects: Iterable[Any]) -> list[Any]:
    return [each for each in objects if issubclass(type(each), _CLASSES)]


def flush(files: Iterable[Any] = ()) -> None:
    """Flushes these files, and the standard output and error."""
    for file in (*files, sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(Exception):
            if file:
                file.flush()
