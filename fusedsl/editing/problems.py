"""All the errors of a text. A syntax error in one item does not hide those of the others."""

import json
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fusedsl.editing.context import Context, folder_of
from fusedsl.editing.outline import DEFINITIONS, Item
from fusedsl.errors import FuseError
from fusedsl.language import limits
from fusedsl.language.loader import TOO_LARGE, Loader, find_import
from fusedsl.language.parser import parse
from fusedsl.language.source import Diagnostic, RuleError, Source, Suggestion


class Problem(NamedTuple):
    start: int
    end: int
    message: str
    fix: str = ""
    """What to write in its place, if there is a likely guess."""


def problems(context: Context) -> list[Problem]:
    text = context.outline.text
    if len(text) > limits.FILE_BYTES + 1:
        return [Problem(0, 0, f"the text is larger than {TOO_LARGE}")]
    found: list[Problem] = []
    lost: set[str] = set()
    pieces: list[str] = []
    end = line = 0
    for item in context.outline.items:
        line += text.count("\n", end, item.start)
        own = text[item.start : item.end]
        if errors := _syntax_errors(item, own, line):
            found += errors
            if item.keyword in ("import", "dialect"):
                return found  # every name would be in doubt
            lost |= {item.name} if item.keyword in DEFINITIONS else set()
            own = re.sub(".", " ", own)
        pieces += (text[end : item.start], own)
        end, line = item.end, line + own.count("\n")
    others = _checked(context, "".join(pieces) + text[end:])
    return found + [each for each in others if text[each.start : each.end] not in lost]


def _syntax_errors(item: Item, text: str, line: int) -> list[Problem]:
    try:
        parse(Source.of("", "\n" * line + text))  # some messages name a line
    except RuleError as error:
        return [_problem(each, item.start - line) for each in error.diagnostics]
    return []


def _checked(context: Context, text: str) -> list[Problem]:
    path = context.outline.path
    name = str(path or "<untitled>")
    texts = {**context.unsaved, os.path.realpath(name): text}
    loader = Loader(context.dialects, replace(context, unsaved=texts).read)
    try:
        loader.load_files([Path(name)])
    except RuleError as error:
        own = [_problem(each) for each in error.diagnostics if each.span.source.name == name]
        foreign = {d.span.source.name: d for d in reversed(error.diagnostics)}
        return own + [_at_import(context, d) for other, d in foreign.items() if other != name]
    except FuseError as error:
        return [Problem(0, 0, str(error))]
    return []


def _problem(diagnostic: Diagnostic, shift: int = 0) -> Problem:
    span, message, help = diagnostic
    fix = ""
    if isinstance(help, Suggestion) and re.fullmatch(r'\w+|".*"', span.text):
        fix = json.dumps(help.name) if span.text.startswith('"') else help.name
    text = f"{message}\nhelp: {help}" if help else message
    return Problem(span.start + shift, span.end + shift, text, fix)


def _at_import(context: Context, diagnostic: Diagnostic) -> Problem:
    """An error in another file is shown at its import, or else at the first one."""
    imports, wanted = context.outline.named("import"), os.path.realpath(diagnostic.span.source.name)

    def is_wanted(item: Item) -> bool:
        return os.path.realpath(find_import(folder_of(context.outline), item.name) or "") == wanted

    item = next(filter(is_wanted, imports), imports[0])
    return Problem(item.start, item.end, f"{diagnostic.place}: {diagnostic.message}")
