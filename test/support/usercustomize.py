"""Spares the tests' Python processes the garbage collections during their imports and at their exit."""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
