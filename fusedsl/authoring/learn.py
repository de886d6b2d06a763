"""Drafting a rule from one scope, and generalising it over the scopes that are like it."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from fusedsl.authoring.draft import Drafter, Setting, Slot, Wiring
from fusedsl.authoring.excerpt import excerpt_of
from fusedsl.authoring.idioms import Idiom, uses_in
from fusedsl.errors import FuseError
from fusedsl.graph.equivalence import Equivalence
from fusedsl.graph.numbers import DTYPES
from fusedsl.graph.order import fresh_name
from fusedsl.graph.schema import Role
from fusedsl.graph.view import View
from fusedsl.language import printer
from fusedsl.language.loader import Loader
from fusedsl.language.rules import Rule
from fusedsl.language.source import RuleError
from fusedsl.language.terms import Variable
from fusedsl.matching.finder import Finder
from fusedsl.matching.match import Match
from fusedsl.matching.scopes import Scopes
from fusedsl.rewriting.driver import Driver

_MOST_COUNTS = 6


def learn(
    view: View, path: str, op: str, others: Sequence[View], loader: Loader, idioms: Sequence[Idiom]
) -> str:
    """The text of a rule file that fuses the scope, or a FuseError that says why none can.

    `others` are all the model's graphs, in which to look for scopes of the same name and wiring.
    """
    if printer.identifier(op) != op or op in printer.RESERVED:
        raise FuseError(f"`{op}` cannot be the name of an op; use letters, digits and `_`")
    excerpt = excerpt_of(view, path)
    if any(node.op == op for node in excerpt.operations.values()):
        raise FuseError(f"the scope holds a {op}, which a new op of that name would hide")
    drafter = Drafter(excerpt, uses_in(excerpt, [i for i in idioms if i.finder.rule.name != op]))

    def render(captured: Mapping[Slot, str], counts: Mapping[str, int]) -> tuple[str, Rule]:
        text = _file(view, path, op, drafter.wiring(captured), captured, counts)
        try:
            return text, loader.load_text(text, "the draft")[0]
        except RuleError as error:
            cause = error.diagnostics[0].message
            raise FuseError(f"a rule cannot say what `{path}` does: {cause}") from None

    settings, peers = drafter.wiring({}).settings, []
    stem = _stem(path)
    if sum(len(Scopes(other).instances(stem)) for other in others) > 1:
        # Capture every constant, to see which of them differ among the scopes that match.
        loose = render({slot: f"setting_{index}" for index, slot in enumerate(settings)}, {})[1]
        peers = [(other, match) for other in others for match in _matches(loose, other)]
    text, rule = render(
        _varying(settings, [match for _, match in peers]), _counts(view, path, peers)
    )
    if obstacle := _obstacle(rule, view, path):
        inside = (view.nodes[name] for name in Scopes(view).nodes(path))
        check = min((n.name for n in inside if n.inputs and not view.result_count(n)), default=None)
        note = f"; {view.describe(check)} has no output, so no match can hold it" if check else ""
        raise FuseError(f"scope `{path}` cannot become one op: {obstacle}{note}")
    return text


def _stem(path: str) -> str:
    return re.sub(r"(?<=.)_\d+$", "", path.rpartition("/")[2])


def _varying(settings: Mapping[Slot, Setting], peers: Sequence[Match]) -> dict[Slot, str]:
    """A name for each constant that differs. Those that vary together are one attribute."""
    values = [_captures(match) for match in peers]
    names: dict[tuple[str, ...], str] = {}
    taken, captured = {*printer.RESERVED, *DTYPES}, {}
    for index, (slot, setting) in enumerate(settings.items()):
        seen = tuple(map(repr, [setting.value, *(each[f"setting_{index}"] for each in values)]))
        if len(set(seen)) > 1:
            if seen not in names:
                names[seen] = fresh_name(printer.identifier(setting.name), taken)
            captured[slot] = names[seen]
    return captured


def _matches(rule: Rule, view: View) -> list[Match]:
    found = Finder(rule).find(view, Scopes(view), Equivalence(view))
    return [match for match in found if isinstance(match, Match)]


def _captures(match: Match) -> dict[str, Any]:
    return {
        term.name: value
        for term, value in match.bindings.values.items()
        if isinstance(term, Variable)
    }


def _counts(view: View, path: str, peers: Sequence[tuple[View, Match]]) -> dict[str, int]:
    """The rarest ops on whose number all the scopes agree."""
    scopes = {id(other): Scopes(other) for other, _ in peers}
    theirs: list[Counter[str]] = [scopes[id(other)].counts(m.scope or "") for other, m in peers]
    agreed = {
        op: count
        for op, count in Scopes(view).counts(path).items()
        if all(counts[op] == count for counts in theirs)
        and view.roles[op] not in (Role.CONSTANT, Role.IDENTITY)
        and view.dialect.revisions(op)
    }
    return {
        op: agreed[op]
        for op in sorted(sorted(agreed, key=lambda op: (len(view.by_op[op]), op))[:_MOST_COUNTS])
    }


def _obstacle(rule: Rule, view: View, path: str) -> str:
    """Why the rule does not fuse the scope; nothing if it does."""
    driver = Driver([Finder(rule)], set(view.nodes), explains_scopes=False)
    _, ledger = driver.run(view.graph, None, (), rewrite=False)

    def is_here(scope: str | None) -> bool:
        """If it holds nothing but a scope of its own name, the engine reports that one."""
        return f"{scope}/".startswith(f"{path}/")

    if any(is_here(done.fusion.scope) for done in ledger.done):
        return ""
    reasons = (r.reason for r in ledger.refusals(everything=True) if is_here(r.where))
    return next(reasons, "its outputs cannot be told apart from those of other nodes like them")


def _file(
    view: View,
    path: str,
    op: str,
    wiring: Wiring,
    captured: Mapping[Slot, str],
    counts: Mapping[str, int],
) -> str:
    types = {
        name: printer.declarable_type(wiring.settings[slot].value)
        for slot, name in captured.items()
    }
    inputs, outputs = ", ".join(wiring.inputs), ", ".join(wiring.outputs)
    arguments = ", ".join([*wiring.inputs, *(f"{name} = {name}" for name in types)])
    block = ['domain "custom"'] * view.dialect.has_domains + [
        f"attr {n}: {t}" for n, t in types.items()
    ]
    header = [f"dialect {view.dialect.name}"] * view.dialect.has_domains
    rule = [
        f"scope {printer.literal(_stem(path), 'string')}",
        *(f"count {name} == {count}" for name, count in counts.items()),
        "",
        *[f"input {inputs}"] * bool(inputs),
        f"output {outputs}",
        *[f"const {', '.join(f'{name}: {type_}' for name, type_ in types.items())}"] * bool(types),
        "",
        *printer.block("match", wiring.lines),
        *printer.block("replace", [f"{outputs} = {op}({arguments})"]),
    ]
    prototype = f"op {op}({inputs}) -> {outputs}"
    sections = [
        [f"# Drafted from the scope {printer.literal(path, 'string')}."],
        header + [f'import "{file}"' for file in wiring.imports],
        printer.block(prototype, block) if block else [prototype],
        printer.block(f"rule Fuse{op}", rule),
    ]
    return "\n\n".join("\n".join(map(printer.wrapped, lines)) for lines in sections if lines) + "\n"
