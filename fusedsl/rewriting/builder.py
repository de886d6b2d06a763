"""Building nodes from the terms of a `replace` or a `body`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from fusedsl.graph.order import fresh_name, postorder
from fusedsl.graph.protocol import Facts, NewNode, Tensor, argument_name
from fusedsl.graph.schema import OpSchema, Port, Role
from fusedsl.language.calls import fits
from fusedsl.language.terms import (
    TENSOR,
    Blank,
    Conditional,
    Operation,
    Output,
    Reference,
    Term,
    Variable,
)
from fusedsl.matching.formulas import Bindings, Unknown
from fusedsl.matching.refusals import Code, Refused
from fusedsl.rewriting import values

INSIDE = "fused_body/"
"""Starts the names in a function. A runtime that inlines the call puts the call's name in front,
and the result must not be the name of another node."""


class Built(NamedTuple):
    tensor: Tensor
    dtype: str | None
    origin: Tensor | None = None
    """The tensor of the graph that it is, or replaces: where to ask for its shape."""


class Builder:
    def __init__(
        self, bindings: Bindings, given: Mapping[Term, Built], name_for: Callable[[str], str]
    ) -> None:
        """`given` holds the inputs that are present; `name_for` makes an unused node name."""
        self.bindings = replace(bindings, stated=self._stated)
        self.dialect = bindings.view.dialect
        self.nodes: list[NewNode] = []
        self.made: dict[Term, tuple[NewNode, list[Built | None]]] = {}
        """For each operation, its node and its operands."""
        self.built = dict(given)
        self._name_for = name_for
        self._expected: dict[Term, dict[int, Built]] = {}
        self._early: list[tuple[NewNode, int, Term]] = []

    def build(self, results: Sequence[Term], like: Sequence[Built]) -> list[Built]:
        """Build what `results` need, and no more. `like` holds what they are to stand for."""
        roots = [self.chosen(term) for term in results]
        for term, model in zip(roots, like, strict=True):
            producer = term.parts[0] if isinstance(term, Output) else term
            self._expected.setdefault(producer, {})[getattr(term, "port", 0)] = model
        queue = list(roots)
        # A back edge waits its turn, so that a loop is always entered through its Merge.
        for term in postorder(queue, lambda term: self._needs(term, queue)):
            if isinstance(term, Operation):
                self._operation(term)
            elif isinstance(term, Output):
                self.built[term] = self._result(term.parts[0], term.port)
        for node, index, term in self._early:
            node.inputs = (*node.inputs[:index], self.built[term].tensor, *node.inputs[index + 1 :])
        return [
            self.built.get(term) or self._constant(term, model.dtype, "constant")
            for term, model in zip(roots, like, strict=True)
        ]

    def chosen(self, term: Term) -> Term:
        while isinstance(term, Conditional | Reference):
            taken = isinstance(term, Reference) or self.value(term.parts[1])
            term = term.parts[0 if taken else 2]
        return term

    def value(self, term: Term) -> Any:
        value = self.bindings.evaluate(term)
        if isinstance(value, Unknown):
            code = Code.UNKNOWN_FACT if value.tensor else Code.VALUE
            reason = f"cannot work out `{term.span.text}`: {self.bindings.explain(value)}"
            raise Refused(code, reason, value.tensor[0] if value.tensor else "", term.span)
        return value

    def _stated(self, term: Term) -> Facts | None:
        built = self.built.get(self.chosen(term))
        return built and Facts(built.dtype)

    def _needs(self, term: Term, later: list[Term]) -> list[Term]:
        if not isinstance(term, Operation | Output):
            return []
        parts = [self.chosen(part) for part in term.parts]
        back_edges = [part for part in parts if self._is_back_edge(part)]
        later += back_edges
        # What a formula asks the dtype of must be there first.
        formulas = [*parts, *getattr(term, "attributes", {}).values()]
        asked = postorder(formulas, lambda t: () if t.type == TENSOR else t.parts)
        subjects = [self.chosen(t) for t in asked if t.type == TENSOR and t not in parts]
        subjects = [t for t in subjects if t not in self.bindings.tensors]
        return [part for part in parts if part not in back_edges] + subjects

    def _is_back_edge(self, term: Term) -> bool:
        schema = isinstance(term, Operation) and self.dialect.schema(term.ops[0])
        return bool(schema and schema.role is Role.NEXT_ITERATION)

    def _operation(self, term: Operation) -> None:
        schema = term.declared.schema if term.declared else self._schema(term)
        parts = [self.chosen(part) for part in term.parts]
        ports = schema.operand_ports(len(parts))
        attributes = {
            name: values.attribute(self.value(value), schema, name, value.span)
            for name, value in term.attributes.items()
        }
        dtypes = self._unify(term, schema, parts, ports, attributes)
        name = self._name_for(schema.name)
        operands = [
            self._operand(part, port, schema, dtypes)
            for part, port in zip(parts, ports, strict=True)
        ]
        while operands and operands[-1] is None:
            operands.pop()
        values.derive_attributes(
            schema, ports, [o and o.dtype for o in operands], dtypes, attributes
        )
        values.check_dtypes(schema, dtypes, term.span)

        node = NewNode(name, schema, tuple(o and o.tensor for o in operands), attributes, ())
        node.operand_dtype = dtypes.get(values.FIRST)
        node.outputs = self._result_facts(term, node, dtypes)
        self._early += [(node, i, p) for i, p in enumerate(parts) if self._is_back_edge(p)]
        self.nodes.append(node)
        self.made[term] = node, operands
        self.built[term] = self._result(term, 0)

    def _schema(self, term: Operation) -> OpSchema:
        op, opset = term.ops[0], self.dialect.opset
        schema = self.dialect.schema(op)
        memo = self.bindings.view.memo
        if schema and opset and (term, schema) not in memo:
            memo[term, schema] = fits(term, schema)
        if schema and memo.get((term, schema), True):
            return schema
        newer = [r.since for r in self.dialect.revisions(op) if r.since > opset and fits(term, r)]
        reason = f"{op} cannot be built as the rule writes it in opset {opset}"
        if newer:
            reason = f"{op} needs opset {newer[0]} and the model has {opset}"
            reason += f"; --opset {newer[0]} converts it"
        raise Refused(Code.OPSET, reason, span=term.span)

    def _unify(
        self,
        term: Operation,
        schema: OpSchema,
        parts: Sequence[Term],
        ports: Sequence[Port],
        attributes: Mapping[str, Any],
    ) -> dict[str, str]:
        """The dtype of each type variable, from the attributes and the operands that have one."""
        dtypes = {k: v for k, v in attributes.items() if schema.attributes[k].type == "dtype"}
        for part, port in zip(parts, ports, strict=True):
            if part not in self.built or schema.declared:
                continue
            dtype, origin = self.built[part][1:]
            if dtype is None:
                view = self.bindings.view
                what = view.tensor_name(origin) if origin else f"`{part.span.text}`"
                reason = f"the dtype of {what} is not known, and {schema.name} needs it"
                raise Refused(Code.UNKNOWN_FACT, reason, origin[0] if origin else "", term.span)
            wanted = (
                dtype if port.mixed else port.dtype or dtypes.setdefault(port.type_variable, dtype)
            )
            if dtype != wanted:
                reason = f"operand `{port.name}` of {schema.name} would be {dtype}, not {wanted}"
                raise Refused(Code.DTYPE, reason, span=term.span)
        if schema.declared:
            known = [self.built[part].dtype for part in parts if part in self.built]
            if known and known[0]:
                dtypes[values.FIRST] = known[0]
        return dtypes

    def _operand(
        self, part: Term, port: Port, schema: OpSchema, dtypes: dict[str, str]
    ) -> Built | None:
        if part in self.built:
            return self.built[part]
        if self._is_back_edge(part):
            return Built(("", 0), dtypes.get(port.type_variable))
        absent = isinstance(part, Variable) and part.type == TENSOR
        if port.optional and (absent or isinstance(part, Blank)):
            return None
        value = self.value(part)
        captured = self.bindings.tensors.get(part)
        natural = captured and self.bindings.view.dtype(captured)
        dtype = values.constant_dtype(value, natural, port, schema, dtypes, self.dialect)
        if port.type_variable and not port.mixed:
            dtypes[port.type_variable] = dtype
        return self._constant(part, dtype, f"{schema.name}/{port.name}")

    def _constant(self, term: Term, dtype: str | None, label: str) -> Built:
        value = self.value(term)
        dtype = dtype or values.natural_dtype(value, self.dialect)
        elements, shape = values.tensor(value, dtype, term.span)
        schema = self.dialect.schema(self.dialect.constant_op)
        assert schema is not None
        values.check_dtypes(schema, {schema.outputs[0].type_variable: dtype}, term.span)
        name = self._name_for(label)
        self.nodes.append(NewNode(name, schema, (), {}, (Facts(dtype, shape),), values=elements))
        return Built((name, 0), dtype)

    def _result_facts(
        self, term: Operation, node: NewNode, dtypes: Mapping[str, str]
    ) -> tuple[Facts, ...]:
        schema, view = node.schema, self.bindings.view
        ports = schema.result_ports({**dtypes, **node.attributes})
        if ports is None:  # a list as long as the rule makes it
            ports = [Port("", dtypes.get(schema.outputs[0].type_variable, ""))] * term.results
        if len(ports) < term.results:
            reason = f"{schema.name} would have {len(ports)} outputs, not {term.results}"
            raise Refused(Code.VALUE, reason, span=term.span)
        facts = [Facts(port.dtype or None) for port in ports]
        for port, (_, dtype, origin) in self._expected.get(term, {}).items():
            facts[port] = Facts(facts[port].dtype or dtype, origin and view.facts(origin).shape)
        return tuple(facts)

    def _result(self, term: Term, port: int) -> Built:
        node = self.made[term][0]
        if isinstance(term, Operation) and term.declared and not node.outputs[port].dtype:
            # A prototype has no types, so ask the body, or else go by the first operand.
            dtypes = [node.operand_dtype] * len(node.outputs)
            if term.declared.body:
                dtypes = [result.dtype for result in self.expand(term)[1]]
            both = zip(node.outputs, dtypes, strict=True)
            node.outputs = tuple(Facts(facts.dtype or dtype, facts.shape) for facts, dtype in both)
        expected = self._expected.get(term, {}).get(port)
        dtype = node.outputs[port].dtype if node.outputs else None
        return Built((node.name, port), dtype, expected and expected.origin)

    def expand(self, term: Operation) -> tuple["Builder", list[Built]]:
        """Build the body of a fused op that this builder has made, as a graph of its own."""
        op, (node, operands) = term.declared, self.made[term]
        assert op is not None and op.body is not None
        present = [(v, operand) for v, operand in zip(op.inputs, operands, strict=False) if operand]
        given: dict[Term, Built] = {
            variable: operand._replace(tensor=(argument_name(index), 0))
            for index, (variable, operand) in enumerate(present)
        }
        bindings = Bindings(
            self.bindings.view,
            {variable: node.attributes[variable.name] for variable in op.attributes},
            {variable: built.origin for variable, built in given.items() if built.origin},
        )
        taken = {built.tensor[0] for built in given.values()}
        inner = Builder(bindings, given, lambda label: fresh_name(INSIDE + label, taken))
        return inner, inner.build(op.body, [Built(("", 0), facts.dtype) for facts in node.outputs])
