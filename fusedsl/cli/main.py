"""The entry point: runs a command, and turns what goes wrong into a line and an exit status."""

import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from fusedsl.cli import arguments
from fusedsl.cli.answers import CheckFailed, print_json
from fusedsl.cli.terminal import say
from fusedsl.errors import FuseError
from fusedsl.language.source import RuleError


def main(words: Sequence[str]) -> int:
    try:
        try:
            options = arguments.parse(words)
            importlib.import_module(f"fusedsl.cli.{options.command}").run(options)
        except FuseError as error:
            _complain(error, as_json="--json" in words)
            return 1 if isinstance(error, CheckFailed) else 2
        except MemoryError:
            _complain(
                FuseError("there is not enough memory for this model"), as_json="--json" in words
            )
            return 2
        except SystemExit:  # argparse, after --help or --version
            return 0
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        say("fusedsl: interrupted", stream=sys.stderr)
        return 130
    except OSError as error:  # of standard output: every file has its own handler
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            say(f"fusedsl: error: {error}", stream=sys.stderr)
            return 2
    return 0


def _complain(error: FuseError, *, as_json: bool) -> None:
    cause = error.__cause__ if isinstance(error.__cause__, RuleError) else error
    sys.stdout.flush()
    if as_json:
        print_json(error=str(error), **(error.report if isinstance(error, CheckFailed) else {}))
    if not isinstance(cause, RuleError):
        say("fusedsl: ", ("bad", "error: "), str(error), stream=sys.stderr)
        return
    for index, diagnostic in enumerate(cause.shown):
        if index:
            say(stream=sys.stderr)
        place, message = ("bold", f"{diagnostic.place}: "), ("bold", diagnostic.message)
        say(place, ("bad", "error: "), message, stream=sys.stderr)
        for line in diagnostic.excerpt():
            say(line, stream=sys.stderr)
    if cause.footer:
        say(stream=sys.stderr)
        say(cause.footer, stream=sys.stderr)


def _interrupt(*_: Any) -> NoReturn:
    raise KeyboardInterrupt


def run() -> NoReturn:
    # A run makes millions of objects and hardly a cycle, so collecting would only cost time.
    gc.disable()
    os.environ.setdefault(
        "OPENBLAS_NUM_THREADS", "1"
    )  # NumPy would start threads that we never use
    signal.signal(signal.SIGTERM, _interrupt)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    status = main(sys.argv[1:])
    sys.stderr.flush()
    os._exit(status)  # all is written and closed; taking the objects apart one by one is slow
