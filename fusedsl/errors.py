"""The errors that fusedsl raises, and helpers for wording them."""

from collections.abc import Iterable


class FuseError(Exception):
    """The root of every error that fusedsl raises on purpose."""


class VerificationError(FuseError):
    """The fused model gave other results than the original."""


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` most likely misspells, if any is really close."""
    import difflib

    by_lowercase = {candidate.lower(): candidate for candidate in sorted(known)}
    # Comparing is quadratic, and names of a very different length cannot be close.
    plausible = [other for other in by_lowercase if abs(len(other) - len(name)) <= len(name)]
    close = difflib.get_close_matches(name.lower()[:300], plausible, n=1, cutoff=0.66)
    return by_lowercase[close[0]] if close else None


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A question to append to a one-line message, or nothing."""
    guess = nearest(name, known)
    return f"; did you mean `{guess}`?" if guess else ""


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def and_more(first: str, count: int) -> str:
    """The first of `count` things, and how many follow."""
    return f"{first} and {count - 1:,} more" if count > 1 else first


def printable(text: str) -> str:
    """`text` with control characters spelt out, so that it cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
