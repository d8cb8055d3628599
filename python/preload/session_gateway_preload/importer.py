"""The life of the importing process: however it ends, it leaves no process or temporary file of the import's."""

from __future__ import annotations

import atexit
import fcntl
import fnmatch
import os
import shutil
import signal
import sys
from typing import NoReturn

from . import buffers, descriptors, processes
from .channel import Channel

EXIT_HANDLERS_TIMEOUT_S = 2


class Importer:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.inherited_descriptors = descriptors.list_open()
        self.has_reached_uvicorn = False
        self._pid = os.getpid()
        self._has_imported = False
        self._directory = os.environ.get("TMPDIR")
        # A command may set a TMPDIR of its own. A directory that is already in use is neither checked nor removed.
        if self.temporary_files():
            self._directory = None
        os.register_at_fork(after_in_child=channel.close)
        atexit.register(self._on_exit)
        # A signal tells of the gateway's death, since a thread that waited for it would make the import's forks unsafe.
        signal.signal(signal.SIGIO, self._exit_if_abandoned)
        fcntl.fcntl(channel.socket, fcntl.F_SETOWN, self._pid)
        self._signal_on_input(True)
        self._exit_if_abandoned()

    def is_importing(self) -> bool:
        return os.getpid() == self._pid and not self._has_imported

    def temporary_files(self) -> list[str]:
        if not self._directory or not os.path.isdir(self._directory):
            return []
        # `uv run` leaves its lock there before Python starts.
        names = [name for name in os.listdir(self._directory) if not fnmatch.fnmatch(name, "uv-*.lock")]
        return [os.path.join(self._directory, name) for name in sorted(names)]

    def finish_import(self) -> None:
        self._has_imported = True
        self._signal_on_input(False)
        self.channel.send(type="imported")

    def refuse(self, message: str) -> NoReturn:
        self._signal_on_input(False)
        self.channel.send(type="refused", message=message)
        self._leave(1)

    def exit(self) -> NoReturn:
        """Runs the import's exit handlers, for a bounded time. No worker may be left."""
        signal.signal(signal.SIGALRM, lambda *_: self._leave(0))
        signal.alarm(EXIT_HANDLERS_TIMEOUT_S)
        atexit._run_exitfuncs()
        self._leave(0)

    def remove_directory(self) -> None:
        if self._directory:
            shutil.rmtree(self._directory, ignore_errors=True)

    def _leave(self, code: int) -> NoReturn:
        buffers.flush()
        self._clean_up()
        os._exit(code)

    def _clean_up(self) -> None:
        processes.kill_started()
        self.remove_directory()

    def _on_exit(self) -> None:
        if not self.is_importing():
            return
        self._signal_on_input(False)
        # A step that comes before the server, as in `python migrate.py && uvicorn app:app`, must clear nothing away.
        if self.has_reached_uvicorn or hasattr(sys, "last_value"):
            self._clean_up()

    def _exit_if_abandoned(self, *_: object) -> None:
        if self.is_importing() and self.channel.has_ended():
            self._leave(1)

    def _signal_on_input(self, is_wanted: bool) -> None:
        flags = fcntl.fcntl(self.channel.socket, fcntl.F_GETFL) & ~os.O_ASYNC
        fcntl.fcntl(self.channel.socket, fcntl.F_SETFL, flags | (os.O_ASYNC if is_wanted else 0))
