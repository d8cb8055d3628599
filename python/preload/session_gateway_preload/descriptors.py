"""The files that the import left open. Forks share a file's offset, unless each opens the file again."""

from __future__ import annotations

import contextlib
import fcntl
import os
import stat
import sys
from dataclasses import dataclass

_FOLDER = "/proc/self/fd" if sys.platform == "linux" else "/dev/fd"
_MACOS_GET_PATH = 50


def list_open() -> set[int]:
    found = set()
    for name in os.listdir(_FOLDER):
        # The listing includes the descriptor through which it was read.
        with contextlib.suppress(OSError):
            os.fstat(int(name))
            found.add(int(name))
    return found


@dataclass(frozen=True)
class Descriptor:
    number: int
    name: str
    mode: int
    flags: int
    is_output: bool
    """Whether this is a copy of the standard output or error."""

    @staticmethod
    def inspect(number: int) -> Descriptor:
        status = os.fstat(number)
        flags = fcntl.fcntl(number, fcntl.F_GETFL)
        is_output = flags & os.O_ACCMODE != os.O_RDONLY and any(
            os.path.samestat(status, os.fstat(output)) for output in (1, 2)
        )
        return Descriptor(number, _name_of(number), status.st_mode, flags, is_output)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode) or stat.S_ISDIR(self.mode)

    @property
    def is_readable(self) -> bool:
        return self.flags & os.O_ACCMODE != os.O_WRONLY

    @property
    def overwrites(self) -> bool:
        return self.flags & os.O_ACCMODE != os.O_RDONLY and not self.flags & os.O_APPEND

    def make_private(self) -> None:
        """Call it in a fork whose standard error is already the worker's log."""
        is_inheritable = os.get_inheritable(self.number)
        if self.is_output:
            os.dup2(2, self.number, is_inheritable)
        elif self.is_file and self.is_readable:
            # Linux's link leads to the same file even after a deploy has replaced or removed it.
            path = f"{_FOLDER}/{self.number}" if sys.platform == "linux" else self.name
            again = os.open(path, self.flags & (os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK))
            os.lseek(again, os.lseek(self.number, 0, os.SEEK_CUR), os.SEEK_SET)
            os.dup2(again, self.number, is_inheritable)
            os.close(again)


def _name_of(number: int) -> str:
    try:
        if sys.platform == "darwin":
            return os.fsdecode(fcntl.fcntl(number, _MACOS_GET_PATH, bytes(1024)).rstrip(b"\0"))
        return os.readlink(f"{_FOLDER}/{number}")
    except OSError:
        return f"descriptor {number}"
