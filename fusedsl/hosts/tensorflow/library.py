"""Importing TensorFlow itself, which takes seconds and is noisy about it."""

import os
import sys
import threading
from contextlib import nullcontext
from importlib import import_module
from typing import Any

from fusedsl.errors import FuseError
from fusedsl.hosts.quiet import silenced

_IMPORTING = threading.Lock()
"""Without it, a second thread could be handed the module while that is half made."""


def import_tensorflow(purpose: str) -> Any:
    with _IMPORTING:
        is_first = "tensorflow" not in sys.modules
        if is_first:
            os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        try:
            with silenced() if is_first else nullcontext():
                return import_module("tensorflow")
        except ImportError:
            raise FuseError(f"{purpose} needs TensorFlow: pip install tensorflow") from None
