"""Finding the bundled library's patterns in a scope, so that a draft can call them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fusedsl.authoring.excerpt import Excerpt
from fusedsl.graph.equivalence import Equivalence
from fusedsl.graph.protocol import Tensor
from fusedsl.graph.schema import Role
from fusedsl.language.loader import BUNDLED, Loader, rule_files
from fusedsl.language.rules import Rule
from fusedsl.language.source import RuleError
from fusedsl.matching.finder import Finder
from fusedsl.matching.match import Match
from fusedsl.matching.search import Search


@dataclass(frozen=True, slots=True)
class Idiom:
    file: str
    finder: Finder
    """Of a rule that is named after the pattern and matches just one call of it."""


@dataclass(frozen=True, slots=True)
class Use:
    idiom: Idiom
    arguments: tuple[Tensor, ...]


def library_idioms(loader: Loader, dialect: str) -> list[Idiom]:
    """The patterns that take tensors and stand for ops."""
    idioms: list[Idiom] = []
    for path in rule_files(BUNDLED / "lib"):
        module, file = loader.module(path), path.relative_to(BUNDLED).as_posix()
        for name, (definition, *_) in module.definitions.items():
            item = definition.item
            is_own = definition.module is module and module.dialect.name == dialect
            if is_own and item.kind == "pattern" and len(item.entries("return")) == 1:
                idioms += (
                    Idiom(file, Finder(rule))
                    for rule in _probe(loader, dialect, file, name, len(item.entries("input")))
                )
    return idioms


def _probe(loader: Loader, dialect: str, file: str, name: str, count: int) -> Sequence[Rule]:
    inputs = ", ".join(f"p{index}" for index in range(count))
    try:
        return loader.load_text(
            f'dialect {dialect}\nimport "{(BUNDLED / file).absolute().as_posix()}"\n'
            f"rule {name} {{\ninput {inputs}\noutput y\n"
            f"match {{ y = {name}({inputs}) }}\nreplace {{ y = 0 }}\n}}",
            name,
        )
    except RuleError:  # it is a condition, or for building, or may stand for no op at all
        return ()


def uses_in(excerpt: Excerpt, idioms: Sequence[Idiom]) -> dict[Tensor, Use]:
    """For each tensor that a pattern can stand for, the pattern that covers the most."""
    found = sorted(_matches(excerpt, idioms), key=lambda pair: len(pair[1].operations))
    return {m.outputs["y"]: Use(idiom, m.inputs) for idiom, m in found if _is_closed(m, excerpt)}


def _matches(excerpt: Excerpt, idioms: Sequence[Idiom]) -> Iterator[tuple[Idiom, Match]]:
    view, same = excerpt.view, Equivalence(excerpt.view)
    read = {view.source(t) for node in excerpt.operations.values() for t in node.inputs if t}
    tensors = sorted(t for t in read.union(excerpt.outputs) if t[0] in excerpt.operations)
    for idiom in idioms:
        if all(any(op in view.by_op for op in ops) for ops in idiom.finder.needed):
            pattern = idiom.finder.pattern
            search = Search(view, pattern, same)
            results = (search.best((pattern.roots[0].matched, t), excerpt.path) for t in tensors)
            yield from ((idiom, result) for result in results if isinstance(result, Match))


def _is_closed(match: Match, excerpt: Excerpt) -> bool:
    """Whether the rule needs no name for anything inside. Two calls may share a Switch."""
    view, result = excerpt.view, match.outputs["y"]
    hidden = {name for name in match.operations if view.role(name) is not Role.SWITCH}
    others = (node for name, node in excerpt.operations.items() if name not in match.operations)
    needed = {view.source(t) for node in others for t in node.inputs if t}.union(excerpt.outputs)
    repeats = match.extras & excerpt.operations.keys()
    return not repeats and not any(t[0] in hidden and t != result for t in needed)
