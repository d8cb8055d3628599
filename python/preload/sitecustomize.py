"""Python runs this file as it starts, since the gateway puts this folder first on PYTHONPATH."""

import importlib.util
import os
import sys

from session_gateway_preload.start import start

FOLDER = os.path.dirname(os.path.abspath(__file__))


def run_next_sitecustomize() -> None:
    """Runs the sitecustomize that this file hides, which then has the name."""
    this = sys.modules.pop("sitecustomize")
    try:
        if importlib.util.find_spec("sitecustomize"):
            importlib.import_module("sitecustomize")
    finally:
        sys.modules.setdefault("sitecustomize", this)


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != FOLDER]
start(FOLDER)
run_next_sitecustomize()
