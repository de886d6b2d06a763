"""Keeping the logs of native libraries off the user's terminal."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def silenced() -> Iterator[int]:
    """Discard what is written to file descriptor 2. Yields a descriptor for the real one."""
    sys.stderr.flush()
    real = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield real
    finally:
        sys.stderr.flush()
        os.dup2(real, 2)
        os.close(real)
