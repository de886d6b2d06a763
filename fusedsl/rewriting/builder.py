"""Building nodes from the terms of a `replace` or a `body`."""

from collections.abc import Mapping, Sequence
from typing import Any

from fusedsl.ir.facts import Facts
from fusedsl.ir.graph import Body, BuiltNode, Value
from fusedsl.ir.order import postorder
from fusedsl.ir.schema import OpSchema, Port, Role
from fusedsl.language.calls import fits
from fusedsl.language.source import Span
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
from fusedsl.matching.refusals import Code, Obstacle
from fusedsl.rewriting import values

INSIDE = "fused_body/"
"""Starts the names in a function. A runtime that inlines the call puts the call's name in front,
and the result must not be the name of another node."""
_PARAMETER = OpSchema("_Parameter")


class Builder:
    """The nodes that it builds read the body's values, but the body does not know of them yet.

    Their names are only proposals, and may repeat.
    """

    def __init__(self, body: Body, bindings: Bindings, prefix: str) -> None:
        self.body, self._prefix = body, prefix
        self.nodes: list[BuiltNode] = []
        self.made: dict[Operation, BuiltNode] = {}
        self._tensors = dict(bindings.tensors)
        """What the match has bound, and what has been built so far."""
        self._bindings = Bindings(bindings.values, self._tensors)
        self._expected: dict[Term, dict[int, Value]] = {}
        self._back_edges: list[tuple[BuiltNode, int, Term]] = []

    def build(self, results: Sequence[Term], replacing: Sequence[Value]) -> list[Value]:
        """Build what `results` need, and no more. They are to stand for the values in `replacing`."""
        roots = [self._chosen(term) for term in results]
        for term, old in zip(roots, replacing, strict=True):
            producer, port = (term.parts[0], term.port) if isinstance(term, Output) else (term, 0)
            self._expected.setdefault(producer, {}).setdefault(port, old)
        queue = list(roots)
        # A back edge waits its turn, so that a loop is always entered through its Merge.
        for term in postorder(queue, lambda term: self._needs(term, queue)):
            if isinstance(term, Operation):
                self._operation(term)
            elif isinstance(term, Output):
                self._tensors[term] = self._result(term.parts[0], term.port)
        for node, index, term in self._back_edges:
            node.inputs = (*node.inputs[:index], self._tensors[term], *node.inputs[index + 1 :])
        return [
            self._tensor(term) or self.constant(self._value(term), old.dtype, "constant", term.span)
            for term, old in zip(roots, replacing, strict=True)
        ]

    def constant(
        self, value: Any, dtype: str | None, label: str, span: Span | None = None
    ) -> Value:
        dialect = self.body.dialect
        dtype = dtype or values.natural_dtype(value, dialect)
        elements, shape = values.tensor(value, dtype, span)
        schema = dialect.require(dialect.constant_op)
        values.check_dtypes(schema, {schema.outputs[0].type_variable: dtype}, span)
        node = BuiltNode(self.body, self._prefix + label, schema, elements=elements)
        node.state_results([Facts(dtype, shape)])
        self.nodes.append(node)
        return node.result

    def expand(self, term: Operation) -> tuple["Builder", list[Value]]:
        """Build the body of a fused op that this builder has made, as a graph of its own."""
        op, node = term.declared, self.made[term]
        assert op is not None and op.body is not None
        function = new_function(node, node.operands)
        present = [
            variable for variable, given in zip(op.inputs, node.inputs, strict=False) if given
        ]
        bindings = Bindings(
            {variable: node.attributes[variable.name] for variable in op.attributes},
            dict(zip(present, function.parameters, strict=True)),
        )
        inner = Builder(function, bindings, INSIDE)
        return inner, inner.build(op.body, replacing=node.outputs)

    def _tensor(self, term: Term) -> Value | None:
        """An input or what has been built. A captured constant is built anew."""
        return self._tensors.get(term) if term.type == TENSOR else None

    def _chosen(self, term: Term) -> Term:
        while isinstance(term, Conditional | Reference):
            taken = isinstance(term, Reference) or self._value(term.parts[1])
            term = term.parts[0 if taken else 2]
        return term

    def _value(self, term: Term) -> Any:
        value = self._bindings.evaluate(term)
        if isinstance(value, Unknown):
            code = Code.UNKNOWN_FACT if value.tensor else Code.VALUE
            reason = f"cannot work out `{term.span.text}`: {value.explained()}"
            raise Obstacle(code, reason, value.tensor.node if value.tensor else None, term.span)
        return value

    def _needs(self, term: Term, later: list[Term]) -> list[Term]:
        if not isinstance(term, Operation | Output):
            return []
        parts = [self._chosen(part) for part in term.parts]
        back_edges = [part for part in parts if self._is_back_edge(part)]
        later += back_edges
        # What a formula asks the facts of must be there first.
        formulas = [part for part in parts if part.type != TENSOR]
        formulas += term.attributes.values() if isinstance(term, Operation) else ()
        asked = postorder(formulas, lambda t: () if t.type == TENSOR else t.parts)
        subjects = [self._chosen(t) for t in asked if t.type == TENSOR and t not in self._tensors]
        needed = [part for part in parts if part not in back_edges] + subjects
        return [each for each in needed if each not in self._tensors]

    def _is_back_edge(self, term: Term) -> bool:
        schema = isinstance(term, Operation) and self.body.dialect.schema(term.ops[0])
        return bool(schema and schema.role is Role.NEXT_ITERATION)

    def _operation(self, term: Operation) -> None:
        schema = term.declared.schema if term.declared else self._schema(term)
        parts = [self._chosen(part) for part in term.parts]
        ports = schema.operand_ports(len(parts))
        attributes = {
            name: values.attribute(self._value(value), schema, name, value.span)
            for name, value in term.attributes.items()
        }
        dtypes = self._unify(term, schema, parts, ports, attributes)
        operands = [
            self._operand(part, port, schema, dtypes)
            for part, port in zip(parts, ports, strict=True)
        ]
        back_edges = [index for index, part in enumerate(parts) if self._is_back_edge(part)]
        while operands and operands[-1] is None and len(operands) - 1 not in back_edges:
            operands.pop()
        operand_dtypes = [operand.dtype if operand else None for operand in operands]
        for index in back_edges:
            operand_dtypes[index] = dtypes.get(ports[index].type_variable)
        values.derive_attributes(schema, ports, operand_dtypes, dtypes, attributes)
        values.check_dtypes(schema, dtypes, term.span)

        node = BuiltNode(self.body, self._prefix + schema.name, schema, operands, attributes)
        node.operand_dtype = dtypes.get(values.FIRST)
        self._state_results(term, node, dtypes)
        self._back_edges += [(node, index, parts[index]) for index in back_edges]
        self.nodes.append(node)
        self.made[term] = node
        self._tensors[term] = self._result(term, 0)

    def _schema(self, term: Operation) -> OpSchema:
        dialect = self.body.dialect
        op, opsets = term.ops[0], {dialect.opset, dialect.outer_opset or dialect.opset}
        schema, revisions = dialect.schema(op), dialect.revisions(op) if dialect.opset else ()
        changes_between = any(min(opsets) < each.since <= max(opsets) for each in revisions)
        if schema and not changes_between and (not dialect.opset or fits(term, schema)):
            return schema
        newer = [r.since for r in revisions if r.since > min(opsets) and fits(term, r)]
        if not newer:
            reason = f"{op} cannot be built as the rule writes it in opset {max(opsets)}"
            raise Obstacle(Code.OPSET, reason, span=term.span)
        holder = "its function" if dialect.opset < max(opsets) else "the model"
        needed = max(newer[0], *opsets)
        reason = f"{op} needs opset {needed} and {holder} has {min(opsets)}"
        reason += f"; --opset {needed} converts it; --opset auto finds the lowest for all rules"
        raise Obstacle(Code.OPSET, reason, span=term.span, opset=needed)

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
        given = [(self._tensor(part), port) for part, port in zip(parts, ports, strict=True)]
        if schema.declared:
            first = next((operand.dtype for operand, _ in given if operand), None)
            return dtypes | {values.FIRST: first} if first else dtypes
        for operand, port in given:
            if operand is None:
                continue
            dtype = operand.dtype
            if dtype is None:
                reason = f"the dtype of {operand.label} is not known, and {schema.name} needs it"
                raise Obstacle(Code.UNKNOWN_FACT, reason, operand.original.node, term.span)
            if port.mixed:
                continue
            wanted = port.dtype or dtypes.setdefault(port.type_variable, dtype)
            if dtype != wanted:
                reason = f"operand `{port.name}` of {schema.name} would be {dtype}, not {wanted}"
                raise Obstacle(Code.DTYPE, reason, span=term.span)
        return dtypes

    def _operand(
        self, part: Term, port: Port, schema: OpSchema, dtypes: dict[str, str]
    ) -> Value | None:
        """None if it is left out, or is a back edge that has yet to be built."""
        if tensor := self._tensor(part):
            return tensor
        is_absent = isinstance(part, Blank) or (isinstance(part, Variable) and part.type == TENSOR)
        if self._is_back_edge(part) or (port.optional and is_absent):
            return None
        value, captured = self._value(part), self._tensors.get(part)
        captured_as = captured.dtype if captured else None
        dtype = values.constant_dtype(value, captured_as, port, schema, dtypes, self.body.dialect)
        if port.type_variable and not port.mixed:
            dtypes[port.type_variable] = dtype
        return self.constant(value, dtype, f"{schema.name}/{port.name}", part.span)

    def _state_results(self, term: Operation, node: BuiltNode, dtypes: Mapping[str, str]) -> None:
        schema = node.schema
        ports = schema.result_ports({**dtypes, **node.attributes})
        if ports is None:  # a list as long as the rule makes it
            ports = [Port("", dtypes.get(schema.outputs[0].type_variable, ""))] * term.results
        if len(ports) < term.results:
            reason = f"{schema.name} would have {len(ports)} outputs, not {term.results}"
            raise Obstacle(Code.VALUE, reason, span=term.span)
        node.state_results([Facts(port.dtype or None) for port in ports])
        for port, old in self._expected.get(term, {}).items():
            value = node.output(port)
            value.stated = Facts(value.stated.dtype or old.dtype)
            if old.node.body is self.body:
                value.original = old.original

    def _result(self, term: Term, port: int) -> Value:
        assert isinstance(term, Operation)
        node = self.made[term]
        if term.declared and not node.output(port).stated.dtype:
            # A prototype has no types, so ask the body, or else go by the first operand.
            dtypes = [node.operand_dtype] * node.result_count
            if term.declared.body:
                dtypes = [result.dtype for result in self.expand(term)[1]]
            for value, dtype in zip(node.outputs, dtypes, strict=True):
                value.stated = Facts(value.stated.dtype or dtype)
        return node.output(port)


def new_function(caller: BuiltNode, arguments: Sequence[Value]) -> Body:
    """An empty body, with a parameter that has the facts of each argument."""
    outer = caller.body
    function = Body(None, outer.dialect, outer.host)
    function.inference, function.owner = outer.inference, caller
    function.names_values = outer.names_values
    for index, argument in enumerate(arguments):
        node = BuiltNode(function, f"input_{index}", _PARAMETER)
        node.implicit = True
        node.state_results([Facts(argument.dtype)])
        node.result.original = argument.original
        function.parameters.append(node.result)
    return function
