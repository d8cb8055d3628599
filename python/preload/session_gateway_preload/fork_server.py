"""One loop, with no thread, that forks a worker for each request of the gateway's and reports each worker's exit.

A worker has a session of its own and holds nothing of this loop's, so it outlives this process unharmed.
"""

from __future__ import annotations

import contextlib
import errno
import os
import selectors
import signal
import socket
import stat
from typing import NoReturn

from .channel import ForkRequest
from .importer import Importer
from .worker import Template

DETACH_TIMEOUT_S = 10
SIGNALS = (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT)


class ForkServer:
    def __init__(self, importer: Importer, template: Template) -> None:
        self._importer = importer
        self._channel = importer.channel
        self._template = template
        self._ids_by_pid: dict[int, str] = {}
        self._selector = selectors.PollSelector()
        # Each signal writes its number to this pair, which wakes the loop.
        self._signals, self._signal_writer = socket.socketpair()
        self._signal_writer.setblocking(False)
        signal.set_wakeup_fd(self._signal_writer.fileno(), warn_on_full_buffer=False)
        self._app_handlers = {number: signal.signal(number, lambda *_: None) for number in SIGNALS}

    def run(self) -> NoReturn:
        self._selector.register(self._signals, selectors.EVENT_READ)
        self._selector.register(self._channel.socket, selectors.EVENT_READ)
        self._importer.finish_import()
        is_wanted = True
        while is_wanted or self._ids_by_pid:
            for key, _events in self._selector.select():
                if key.fileobj is self._signals:
                    self._on_signals(self._signals.recv(4096))
                elif not self._channel.receive():
                    self._selector.unregister(self._channel.socket)
                    is_wanted = False
            while self._channel.has_request():
                self._answer(self._channel.take_request())
        self._importer.exit()

    def _on_signals(self, numbers: bytes) -> None:
        self._reap()
        if signal.SIGTERM not in numbers and signal.SIGINT not in numbers:
            return
        if not self._ids_by_pid:
            self._importer.exit()
        # The workers go on, and may need the processes that the import started.
        self._importer.remove_directory()
        os._exit(0)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if pid == 0:
                    return
                if pid in self._ids_by_pid:
                    code = os.WEXITSTATUS(status) if os.WIFEXITED(status) else None
                    name = _signal_name(os.WTERMSIG(status)) if code is None else None
                    self._channel.send(type="exited", id=self._ids_by_pid.pop(pid), code=code, signal=name)

    def _answer(self, request: ForkRequest) -> None:
        try:
            with contextlib.ExitStack() as held, contextlib.ExitStack() as on_failure:
                log = os.open(request.log, os.O_WRONLY | os.O_APPEND)
                held.callback(os.close, log)
                listener = held.enter_context(socket.socket(socket.AF_UNIX))
                _remove_socket(request.socket)
                listener.bind(request.socket)
                on_failure.callback(_remove_socket, request.socket)
                listener.listen(self._template.backlog)
                pid = self._fork(request, listener, log)
                on_failure.pop_all()
        except (OSError, MemoryError) as error:
            number = error.errno if isinstance(error, OSError) else errno.ENOMEM
            code = errno.errorcode.get(number or errno.EINVAL, "EINVAL")
            self._channel.send(type="failed", id=request.id, code=code, message=str(error))
        else:
            self._ids_by_pid[pid] = request.id
            self._channel.send(type="forked", id=request.id, pid=pid)

    def _fork(self, request: ForkRequest, listener: socket.socket, log: int) -> int:
        """Returns once the worker has its own session and its log, so that the gateway can signal its group."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            # A signal that reaches the worker early waits until the worker has handlers of its own.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
            try:
                pid = os.fork()
                if pid == 0:
                    try:
                        ours.close()
                        self._detach(log, theirs)
                        self._template.serve(request, listener, mask)
                    finally:
                        os._exit(1)
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            theirs.close()
            ours.settimeout(DETACH_TIMEOUT_S)
            with contextlib.suppress(OSError):
                if ours.recv(1):
                    return pid
        os.kill(pid, signal.SIGKILL)
        raise OSError(errno.ECHILD, "the fork died or hung at once, perhaps in a handler of os.register_at_fork")

    def _detach(self, log: int, parent: socket.socket) -> None:
        os.setsid()
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.close(log)
        with parent:
            parent.send(b".")
        signal.set_wakeup_fd(-1)
        for number, handler in self._app_handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        self._signals.close()
        self._signal_writer.close()


def _remove_socket(path: str) -> None:
    with contextlib.suppress(OSError):
        if stat.S_ISSOCK(os.lstat(path).st_mode):
            os.remove(path)


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"SIG{number}"
