"""Importing TensorFlow itself, which takes seconds and is noisy about it."""

import os
import sys
from typing import Any

from fusedsl.errors import FuseError
from fusedsl.hosts.quiet import silenced


def import_tensorflow(purpose: str) -> Any:
    if sys.modules.get("tensorflow") is None:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        try:
            with silenced():
                import tensorflow  # noqa: F401
        except ImportError:
            raise FuseError(f"{purpose} needs TensorFlow: pip install tensorflow") from None
    return sys.modules["tensorflow"]
