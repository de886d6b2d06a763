"""Whether an optional library is there, found out without importing it."""

from importlib.util import find_spec


def is_installed(package: str) -> bool:
    try:
        spec = find_spec(package)
    except (ImportError, ValueError):
        return False
    return spec is not None and spec.origin is not None  # a folder of models has no origin
