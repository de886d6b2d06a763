"""Writing a scope out as the text of a rule."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from fusedsl.authoring.excerpt import Excerpt
from fusedsl.authoring.idioms import Use
from fusedsl.graph.numbers import DTYPES
from fusedsl.graph.order import fresh_name, postorder
from fusedsl.graph.protocol import Node, Tensor
from fusedsl.language import printer
from fusedsl.language.printer import Printed
from fusedsl.matching.constants import nested

_LONGEST_INLINE = 48


class Slot(NamedTuple):
    """A place in the rule that holds a constant: an operand's index, or an attribute's name."""

    reader: Tensor
    key: int | str


class Setting(NamedTuple):
    value: Any
    dtype: str
    name: str
    """What to call it, if it is captured."""


@dataclass(frozen=True, slots=True)
class Wiring:
    lines: list[str]
    inputs: list[str]
    outputs: list[str]
    settings: dict[Slot, Setting]
    """Those that could be captured."""
    imports: list[str]
    names: set[str]


class Drafter:
    """A step is an op, standing at its first output, or a call of a library pattern."""

    def __init__(self, excerpt: Excerpt, uses: Mapping[Tensor, Use]) -> None:
        self._excerpt, self._view, self._uses = excerpt, excerpt.view, uses
        self._steps = postorder(
            map(self._step, excerpt.outputs), lambda step: map(self._step, self._inner(step))
        )
        self._reads = Counter(t for step in self._steps for t in self._inner(step))
        position = {step: index for index, step in enumerate(self._steps)}
        early = (
            t for s in self._steps for t in self._inner(s) if position[self._step(t)] >= position[s]
        )
        self._must_name = {*excerpt.outputs, *early}

    def _step(self, tensor: Tensor) -> Tensor:
        return tensor if tensor in self._uses else (tensor[0], -1)

    def _operands(self, step: Tensor) -> list[Tensor | None]:
        read = (
            self._uses[step].arguments if step in self._uses else self._view.nodes[step[0]].inputs
        )
        return [tensor and self._view.source(tensor) for tensor in read]

    def _inner(self, step: Tensor) -> list[Tensor]:
        return [t for t in self._operands(step) if t and t[0] in self._excerpt.operations]

    def wiring(self, captured: Mapping[Slot, str]) -> Wiring:
        self._captured, self._taken = captured, {*printer.RESERVED, *DTYPES, *captured.values()}
        self._texts: dict[Tensor, Printed] = {}
        self._inputs: list[str] = []
        self._settings: dict[Slot, Setting] = {}
        outputs = [self._text(tensor).text for tensor in self._excerpt.outputs]
        lines = []
        for step in self._steps:
            printed, results = self._expression(step), self._results(step)
            only = results[0] if len(results) == 1 else None
            is_brief = only and self._reads[only] == 1 and len(printed.text) <= _LONGEST_INLINE
            if only and is_brief and only not in self._must_name:
                self._texts[only] = printed
            else:
                targets = ", ".join(
                    self._text(tensor).text if tensor else "_" for tensor in results
                )
                lines.append(f"{targets} = {printed.text}")
        imports = sorted(
            {self._uses[step].idiom.file for step in self._steps if step in self._uses}
        )
        return Wiring(lines, self._inputs, outputs, self._settings, imports, self._taken)

    def _results(self, step: Tensor) -> list[Tensor | None]:
        if step in self._uses:
            return [step]
        node, wanted = self._view.nodes[step[0]], self._must_name | self._reads.keys()
        ports = {p for n, p in wanted if n == node.name and (n, p) not in self._uses}
        is_list = any(port.many for port in self._view.schemas[node.op].outputs)
        count = max(max(ports) + 1, self._view.result_count(node) * is_list)
        return [(node.name, port) if port in ports else None for port in range(count)]

    def _text(self, tensor: Tensor) -> Printed:
        if tensor not in self._texts:
            label = fresh_name(self._label(tensor), self._taken)
            self._texts[tensor] = Printed(label)
            if tensor[0] not in self._excerpt.operations:
                self._inputs.append(label)
        return self._texts[tensor]

    def _label(self, tensor: Tensor) -> str:
        """The end of the node's name; with its scope's, where that tells more."""
        name = tensor[0].removeprefix(self._excerpt.path + "/")
        *scopes, last = [
            s for s in name.split("/") if s not in ("read", "ReadVariableOp", "resource")
        ] or [name]
        if (
            scopes
            and tensor in self._uses
            and self._uses[tensor].idiom.finder.rule.name in scopes[-1]
        ):
            last = scopes[-1]
        elif scopes and (printer.identifier(last) in self._taken or len(last) < 2):
            last = f"{scopes[-1]}_{last}"
        return printer.identifier(
            f"{last}_{tensor[1]}" if tensor[1] and tensor not in self._uses else last
        )

    def _expression(self, step: Tensor) -> Printed:
        operands = [self._operand(Slot(step, i), t) for i, t in enumerate(self._operands(step))]
        if step in self._uses:
            return printer.call(self._uses[step].idiom.finder.rule.name, operands)
        node = self._view.nodes[step[0]]
        attributes = {
            key: self._attribute(Slot(step, key), value, node)
            for key, value in sorted(self._view.settings(node).items())
        }
        operator = next(
            (k for k, ops in self._view.dialect.operators.items() if node.op in ops), None
        )
        # `-2` would be read as a constant, not as an op on one.
        is_plain = len(operands) == 2 if operator != "neg" else bool(self._inner(step))
        if operator and is_plain and not attributes:
            return printer.operation(operator, operands)
        return printer.call(node.op, operands, attributes)

    def _operand(self, slot: Slot, tensor: Tensor | None) -> Printed:
        if tensor is None:
            return Printed("_")
        if not self._excerpt.is_literal(tensor):
            return self._text(tensor)
        (dtype, shape), values = self._view.constant_facts(tensor[0]), self._view.values(tensor[0])
        value = nested(tuple(values or ()), shape) if shape else (values or [None])[0]
        *scopes, last = tensor[0].removeprefix(self._excerpt.path + "/").split("/")
        is_vague = scopes and (len(last) < 2 or re.match(r"Const", last))
        return self._setting(
            slot, Setting(value, dtype or "", f"{scopes[-1]}_{last}" if is_vague else last)
        )

    def _attribute(self, slot: Slot, value: Any, node: Node) -> Printed:
        type_ = (
            self._view.schemas[node.op].attributes[str(slot.key)].type
            if slot.key in self._view.schemas[node.op].attributes
            else ""
        )
        is_label = isinstance(value, str) and self._excerpt.path.partition("/")[0] + "/" in value
        if value is None or is_label or (type_ == "dtype" and value not in DTYPES):
            return Printed("_")
        if type_.startswith("dtype"):
            return Printed(printer.literal(value, "dtype"))
        return self._setting(slot, Setting(value, "float32", str(slot.key)))

    def _setting(self, slot: Slot, setting: Setting) -> Printed:
        if printer.declarable_type(setting.value):
            self._settings[slot] = setting
        return Printed(self._captured.get(slot) or printer.literal(setting.value, setting.dtype))
