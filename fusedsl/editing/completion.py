"""What could be written at the cursor. The editor picks those that start as typed."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from fusedsl.editing import signatures
from fusedsl.editing.context import Context, folder_of
from fusedsl.editing.outline import ITEMS, Item, Kind, Word
from fusedsl.language.loader import BUNDLED, rule_files
from fusedsl.language.types import DECLARABLE, DTYPE_CLASSES, FUNCTIONS

Sort = Literal["keyword", "file", "type", "attribute", "name", "pattern", "op", "function"]

_CLAUSES = {
    "rule": "input weight output const match where replace shared drop example network scope count exclude",
    "op": "attr body domain",
    "pattern": "const where shared loop return",
    "loop": "state next",
}
_IN_OTHER_BLOCKS = "loop"
_BUILT_FORMS = ("rearrange", "fold")


class Offer(NamedTuple):
    text: str
    sort: Sort
    detail: str = ""


def completions(context: Context, offset: int) -> tuple[int, list[Offer]]:
    """Where the word that they complete starts, and the likeliest first."""
    outline = context.outline
    typed = outline.word_at(offset)
    start = typed.start if typed else offset
    item = outline.item_at(start)
    if typed and typed.kind is Kind.STRING and item and item.keyword == "import":
        return start + 1, _offers(_importable(context), "file")
    if typed and typed.kind in (Kind.COMMENT, Kind.STRING, Kind.NUMBER) and start < offset:
        return offset, []
    if typed and typed is (item and item.words[0]):
        return start, _offers(ITEMS, "keyword")
    before = next((w for w in reversed(item.words) if w.end <= start), None) if item else None
    if item is None or before is None:
        return start, _offers(ITEMS, "keyword")
    is_on_new_line = "\n" in outline.text[before.end : start]
    return start, list(_after(context, item, before, typed, is_on_new_line))


def _after(
    context: Context, item: Item, before: Word, typed: Word | None, is_on_new_line: bool
) -> Iterator[Offer]:
    ends_operand = before.kind not in (Kind.SIGN, Kind.KEYWORD) or before.text in ")]}?..."
    starts_statement = before.text == "{" or (
        is_on_new_line and ends_operand and not before.callees
    )
    if starts_statement and not before.blocks:
        yield from _offers(ITEMS, "keyword")
    elif starts_statement:
        block = before.blocks[-1]
        yield from _offers(_CLAUSES.get(block, _IN_OTHER_BLOCKS).split(), "keyword")
        yield from () if block in ("rule", "op") else _names(item, typed)
    elif before.text == "dialect":
        yield from _offers(context.dialects, "keyword")
    elif before.text == ":" and not before.callees:
        yield from _offers(dict.fromkeys([*DECLARABLE, *sorted(DTYPE_CLASSES)]), "type")
    else:
        if before.text in ("(", ",") and before.callees:
            for name, detail in signatures.attributes(context, before.callees[-1]).items():
                yield Offer(name, "attribute", detail)
        yield from _names(item, typed)
        yield from _callables(context)


def _names(item: Item, typed: Word | None) -> list[Offer]:
    names = (word.text for word in item.words if word.kind is Kind.NAME and word is not typed)
    others = {"_", *DECLARABLE, *DTYPE_CLASSES}
    return _offers((name for name in dict.fromkeys(names) if name not in others), "name")


def _callables(context: Context) -> Iterator[Offer]:
    own = context.definitions
    for name, found in own.items():
        yield Offer(
            name, "op" if found.item.keyword == "op" else "pattern", signatures.heading(found)
        )
    yield from _offers((n for n in (*FUNCTIONS, *_BUILT_FORMS) if n not in own), "function")
    yield from _offers((n for n in context.dialect.op_names() if n not in own), "op")
    yield from _offers(sorted(DTYPE_CLASSES), "type")


def _importable(context: Context) -> list[str]:
    outline = context.outline
    beside = (
        path.name for path in sorted(folder_of(outline).glob("*.fuse")) if path != outline.path
    )
    bundled = (path.relative_to(BUNDLED).as_posix() for path in rule_files(BUNDLED))
    return list(dict.fromkeys([*beside, *bundled]))


def _offers(texts: Iterable[str], sort: Sort) -> list[Offer]:
    return [Offer(text, sort) for text in texts]
