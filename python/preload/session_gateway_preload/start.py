"""Hooks the process that the gateway started, and hides the hook from every process that this one starts."""

from __future__ import annotations

import json
import os
import sys
from typing import Any, Mapping

from . import gym, late_variables, randomness, takeover
from .channel import Channel
from .importer import Importer

VARIABLE = "SESSION_GATEWAY_PRELOAD"


def start(folder: str) -> None:
    text = os.environ.pop(VARIABLE, None)
    if text is None:
        return
    entries = os.environ.pop("PYTHONPATH", "").split(os.pathsep)
    others = [entry for entry in entries if os.path.abspath(entry) != folder]
    if any(others):
        os.environ["PYTHONPATH"] = os.pathsep.join(others)
    settings = json.loads(text)
    try:
        channel = Channel(settings["fd"])
    except OSError:
        sys.stderr.write(f"preload cannot work, since the command has closed descriptor {settings['fd']}.\n")
        return
    importer = Importer(channel)
    _follow_exec(importer, folder, text)
    late_variables.watch(settings["late"], importer)
    randomness.watch()
    gym.postpone_ray(importer)
    takeover.watch(importer)


def _follow_exec(importer: Importer, folder: str, settings: str) -> None:
    """A launcher that replaces itself with the app, as Gym's entrypoint does, passes the hook on."""
    plain_execv, plain_execve = os.execv, os.execve

    def execve(path: Any, argv: Any, env: Mapping[Any, Any]) -> None:
        if not importer.is_importing():
            plain_execve(path, argv, env)
        python_path = os.pathsep.join(filter(None, [folder, env.get("PYTHONPATH")]))
        importer.channel.socket.set_inheritable(True)
        try:
            plain_execve(path, argv, {**env, VARIABLE: settings, "PYTHONPATH": python_path})
        finally:
            importer.channel.socket.set_inheritable(False)

    def execv(path: Any, argv: Any) -> None:
        if not importer.is_importing():
            plain_execv(path, argv)
        execve(path, argv, os.environ)

    vars(os).update(execv=execv, execve=execve)
