"""Ends the processes that the import started."""

from __future__ import annotations

import contextlib
import glob
import os
import signal
import subprocess


def kill_started() -> None:
    """Kills this process's descendants, and the rest of the group that it leads, which has those that were orphaned."""
    own = os.getpid()
    table = _list_processes()
    found = {own}
    while more := {pid for pid, parent, group in table if parent in found or group == own} - found:
        found |= more
    for pid in found - {own}:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)


def _list_processes() -> list[tuple[int, int, int]]:
    """The ID, the parent and the group of each process."""
    rows = []
    for path in glob.glob("/proc/[0-9]*/stat"):
        with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
            _state, parent, group = file.read().rpartition(b")")[2].split()[:3]
            rows.append((int(path.split("/")[2]), int(parent), int(group)))
    if not rows:
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            listing = subprocess.check_output(["/bin/ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "pgid="], timeout=5)
            rows = [
                (int(pid), int(parent), int(group)) for pid, parent, group in map(bytes.split, listing.splitlines())
            ]
    return rows
