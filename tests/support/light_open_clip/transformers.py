"""Absent while open_clip is being imported, and the real library for everyone else."""

import os
import sys

if "open_clip" in sys.modules and not hasattr(sys.modules["open_clip"], "create_model"):
    raise ImportError("this test does without it")
sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
del sys.modules[__name__]
__import__(__name__)
