"""Syntax to terms: resolves names, writes out pattern calls, and checks each step."""

from collections.abc import Sequence
from enum import Enum
from typing import Any

from fusedsl.errors import plural
from fusedsl.ir.numbers import DTYPES
from fusedsl.ir.schema import OpSchema, Role
from fusedsl.language import limits, types
from fusedsl.language.calls import misuses
from fusedsl.language.names import Definition, Scope, defined_twice, suggestion
from fusedsl.language.source import Diagnostic, Span
from fusedsl.language.syntax import Assignment, Call, Constant, Declaration, Expression, Form, Name
from fusedsl.language.terms import (
    ANY,
    TENSOR,
    Blank,
    Choice,
    Conditional,
    Formula,
    Guarded,
    Literal,
    Operation,
    Output,
    Reference,
    Term,
    Variable,
)


class Mode(Enum):
    MATCH = "match"
    BUILD = "build"  # `replace` and `body`
    GUARD = "guard"
    EITHER = "either"  # a pattern on its own, which may be called for matching or for building


class Inliner:
    def __init__(self, errors: list[Diagnostic]) -> None:
        self.errors = errors
        self.references: list[Reference] = []
        self.shared: list[Term] = []
        """What the `shared` clauses of the match and its patterns name."""
        self._interned: dict[Any, Term] = {}
        self._depths: dict[Term, int] = {}

    def wrong(self, span: Span, message: str, help: str = "") -> Term:
        self.errors.append(Diagnostic(span, message, help))
        return Term(span, ANY)

    def declare(self, scope: Scope, declaration: Declaration) -> Variable:
        name, written = declaration.name, declaration.type
        type_ = written.text if written else TENSOR
        if written and type_ not in types.DECLARABLE:
            help = suggestion(type_, types.DECLARABLE) or f"use {', '.join(types.DECLARABLE)}"
            type_ = self.wrong(written.span, f"`{type_}` is not a type", help).type
        variable = Variable(name.span, type_, name=name.text, optional=declaration.optional)
        scope.define(name, variable)
        return variable

    def block(self, lines: Sequence[Assignment], scope: Scope, mode: Mode) -> None:
        scope.later = {t.text: t.span for line in lines for t in line.targets if t}
        for line in lines:
            if not any(line.targets):
                self.wrong(line.value.span, "no result of this line has a name")
            results = self.results(line.value, scope, mode, len(line.targets))
            for target, term in zip(line.targets, results, strict=True):
                if target:
                    scope.define(target, term)

    def share(self, names: Sequence[Name], scope: Scope) -> None:
        for name in names:
            if name.text not in scope.terms:
                scope.report_undeclared(name, ())
            elif name.text not in scope.later or scope.terms[name.text].type not in (TENSOR, ANY):
                help = "`shared` names a tensor that a line of the match computes"
                self.wrong(name.span, f"`{name.text}` stays in any case", help)
            else:
                self.shared.append(scope.terms[name.text])

    def conditions(self, expressions: Sequence[Expression], scope: Scope) -> tuple[Term, ...]:
        terms = tuple(self.term(expression, scope, Mode.GUARD) for expression in expressions)
        for term in terms:
            self._expect_bool(term)
        return terms

    def term(self, expression: Expression, scope: Scope, mode: Mode) -> Term:
        return self.results(expression, scope, mode, 1)[0]

    def results(self, expression: Expression, scope: Scope, mode: Mode, count: int) -> list[Term]:
        """The first `count` results of an expression."""
        if isinstance(expression, Call):
            results = self._call(expression, scope, mode, count)
        elif isinstance(expression, Name):
            results = [self._name(expression, scope)]
        elif isinstance(expression, Constant):
            span, value, approximate = expression
            if approximate and mode in (Mode.BUILD, Mode.GUARD):
                approximate = False  # a pattern that is built gives the value as written
            results = [Literal(span, types.type_of(value), value=value, approximate=approximate)]
        elif expression.operator == "()":
            results = self.results(expression.parts[0], scope, mode, count)
        elif expression.operator == "|":
            results = self._choice(expression, scope, mode, count)
        elif expression.operator == "if":
            results = self._conditional(expression, scope, mode, count)
        else:
            results = [self._form(expression, scope, mode)]
        if len(results) < count and type(results[0]) is not Term:
            self.wrong(expression.span, f"this gives {plural(len(results), 'result')}, not {count}")
        return results[:count] + [Term(expression.span, ANY)] * (count - len(results))

    def _name(self, name: Name, scope: Scope) -> Term:
        scope.used.add(name.text)
        if name.text in scope.terms:
            return scope.terms[name.text]
        if name.text in scope.later:
            if name.text not in scope.references:
                scope.references[name.text] = Reference(name.span, TENSOR)
                self.references.append(scope.references[name.text])
            return scope.references[name.text]
        if name.text in DTYPES:
            return Literal(name.span, "dtype", value=name.text)
        scope.report_undeclared(name, DTYPES)
        return Term(name.span, ANY)

    def _choice(self, form: Form, scope: Scope, mode: Mode, count: int) -> list[Term]:
        options = [self.results(option, scope, mode, count) for option in form.parts]
        if mode in (Mode.BUILD, Mode.GUARD):
            help = "write `or`" if mode is Mode.GUARD else "say which one to build"
            return [self.wrong(form.span, "alternatives can only be matched", help)]
        decision = object()
        return [
            Choice(form.span, types.common([o.type for o in column]) or TENSOR, column, decision)
            for column in zip(*options, strict=True)
        ]

    def _conditional(self, form: Form, scope: Scope, mode: Mode, count: int) -> list[Term]:
        yes, no = (self.results(form.parts[side], scope, mode, count) for side in (0, 2))
        (condition,) = self.conditions(form.parts[1:2], scope)
        if mode is Mode.MATCH:
            return [self.wrong(form.span, "`if` cannot be matched", "write alternatives with `|`")]
        results: list[Term] = []
        for a, b in zip(yes, no, strict=True):
            type_ = TENSOR if TENSOR in (a.type, b.type) else types.common([a.type, b.type])
            if type_ is None:
                sides = f"{types.article(a.type)} and {types.article(b.type)}"
                type_ = self.wrong(form.span, f"the two sides of `if` are {sides}").type
            results.append(self._bounded(Conditional(form.span, type_, (a, condition, b))))
        return results

    def _form(self, form: Form, scope: Scope, mode: Mode) -> Term:
        span, operator = form.span, form.operator
        if operator == "_":
            if mode is Mode.GUARD:
                return self.wrong(span, "`_` has no value to test", "`known(x)` tests for absence")
            return Blank(span, ANY)
        ops = scope.module.dialect.operators.get(operator)
        written = _chain(form) if mode is Mode.MATCH and operator in ("+", "*") else form.parts
        parts = tuple(self.term(part, scope, mode) for part in written)
        on_tensors = mode is not Mode.GUARD and any(part.type == TENSOR for part in parts)
        if ops and (mode is Mode.MATCH or on_tensors):
            if len(parts) > limits.CHAIN_OPERANDS:
                message = f"a chain of `{operator}` takes at most {limits.CHAIN_OPERANDS} operands"
                return self.wrong(span, message, "group some of them with brackets")
            for blank in (part for part in parts if isinstance(part, Blank)):
                self.wrong(blank.span, "`_` is not an operand", "declare an `input` for any tensor")
            term = Operation(span, TENSOR, parts, ops, pure=True, is_chain=len(parts) > 2)
            return self._intern(term, mode)
        if ops and mode is Mode.EITHER:
            return Term(span, ANY, parts)
        if mode is Mode.MATCH and operator != "list":
            help = "name the op, like `Greater(a, b)`; conditions go in `where`"
            return self.wrong(span, "this cannot be matched", help)
        return self._formula(span, operator, parts)

    def _formula(self, span: Span, operator: str, parts: tuple[Term, ...]) -> Term:
        given = [part.type for part in parts]
        if operator in types.FACTS and parts and isinstance(parts[0], Variable | Choice):
            given[0] = TENSOR  # a captured constant has facts too
        type_ = types.result_of(operator, given)
        if type_ is None:
            what = {"list": "a list", "index": "indexing", "slice": "a slice", "neg": "`-`"}
            listing = " and ".join(map(types.article, given)) or "nothing"
            help = "a tensor is known by `shape`, `rank` and `dtype`" if TENSOR in given else ""
            message = f"{what.get(operator, f'`{operator}`')} does not work on {listing}"
            return self.wrong(span, message, help)
        return self._bounded(Formula(span, type_, parts, operator))

    def _bounded(self, term: Term) -> Term:
        """Formulas are evaluated by recursion, and names can nest them without brackets."""
        self._depths[term] = 1 + max((self._depths.get(p, 0) for p in term.parts), default=0)
        if self._depths[term] > limits.NESTING:
            return self.wrong(term.span, f"this value is more than {limits.NESTING} steps deep")
        return term

    def _expect_bool(self, term: Term) -> None:
        if not types.accepts("bool", term.type):
            self.wrong(term.span, f"a condition is true or false, not {types.article(term.type)}")

    def _call(self, call: Call, scope: Scope, mode: Mode, count: int) -> list[Term]:
        name, module = call.callee.text, scope.module
        definition = module.lookup(name)
        if name in types.FUNCTIONS and definition is None:
            return [self._function(call, scope, mode)]
        operands = tuple(self.term(operand, scope, mode) for operand in call.operands)
        attributes = {key.text: self.term(value, scope, mode) for key, value in call.keywords}
        revisions = module.dialect.revisions(name)
        if mode is Mode.GUARD and not (definition and definition.item.kind == "pattern"):
            help = suggestion(name, types.FUNCTIONS) or f"it has {', '.join(types.FUNCTIONS)}"
            return [self.wrong(call.callee.span, f"a condition cannot call `{name}`", help)]
        if definition is None and not revisions:
            known = [*module.definitions, *module.dialect.op_names()]
            help = suggestion(name, known) or "declare a fused op with `op`, or import its file"
            return [self.wrong(call.callee.span, f"`{name}` is not a known op or pattern", help)]
        if definition is None:
            return self._operation(call, operands, attributes, revisions, None, mode, count)
        if len(module.definitions[name]) > 1:
            places = " and ".join(d.item.name.span.place for d in module.definitions[name])
            self.wrong(call.callee.span, f"two imports bring `{name}`", f"it is at {places}")
        if definition.broken:
            return [Term(call.span, ANY, operands)]
        if definition.op:
            schemas = [definition.op.schema]
            return self._operation(call, operands, attributes, schemas, definition, mode, count)
        parameters = [each.name.text for each in definition.item.entries("input")]
        if attributes or len(operands) != len(parameters):
            message = f"`{name}` takes {plural(len(parameters), 'operand')}"
            message += " and no attributes" if attributes else f", not {len(operands)}"
            return [self.wrong(call.span, message, f"it is `{name}({', '.join(parameters)})`")]
        return self.pattern(definition, operands, mode, count)

    def _function(self, call: Call, scope: Scope, mode: Mode) -> Term:
        name = call.callee.text
        parts = []
        for operand in call.operands:
            label = operand.text if isinstance(operand, Name) else ""
            matched = scope.matched if name in (*types.FACTS, "known") else None
            owner = matched if matched and label in matched.terms else scope
            parts.append(self.term(operand, owner, Mode.GUARD))
        if mode is Mode.MATCH:
            help = f"the op is `{name.title()}`; " if name in ("shape", "rank", "range") else ""
            return self.wrong(call.span, f"`{name}` cannot be matched", help + "test it in `where`")
        if call.keywords:
            return self.wrong(call.span, f"`{name}` takes no attributes")
        return self._formula(call.span, name, tuple(parts))

    def pattern(
        self, definition: Definition, operands: Sequence[Term], mode: Mode, count: int
    ) -> list[Term]:
        item, scope = definition.item, Scope(definition.module, self.errors)
        for parameter, operand in zip(item.entries("input"), operands, strict=True):
            scope.define(parameter.name, operand)
        for declaration in item.entries("const"):
            self.declare(scope, declaration)
        self.block(item.entries("match"), scope, mode)
        returned = item.entries("return")
        each = count if len(returned) == 1 else 1
        results = [term for value in returned for term in self.results(value, scope, mode, each)]
        guards = self.conditions(item.entries("where"), scope)
        if mode in (Mode.MATCH, Mode.EITHER):
            self.share(item.entries("shared"), scope)
        scope.report_unused()
        if mode in (Mode.BUILD, Mode.GUARD) and (guards or item.entries("const")):
            message = f"`{item.name.text}` has `const` or `where`, so it can only be matched"
            return [self.wrong(item.name.span, message)]
        return [Guarded(t.span, TENSOR, (t,), guards) for t in results] if guards else results

    def _operation(
        self,
        call: Call,
        operands: tuple[Term, ...],
        attributes: dict[str, Term],
        revisions: Sequence[OpSchema],
        definition: Definition | None,
        mode: Mode,
        count: int,
    ) -> list[Term]:
        keys: dict[str, Span] = {}
        for key, _ in call.keywords:
            if keys.setdefault(key.text, key.span) is not key.span:
                self.errors.append(defined_twice(key, keys[key.text], "given"))
        schema, declared = revisions[-1], definition.op if definition else None
        term = Operation(
            call.span, TENSOR, operands, (schema.key,), attributes, declared, schema.pure, count
        )
        matching = mode is not Mode.BUILD
        if all(any(misuses(term, r, keys, matching=matching)) for r in reversed(revisions)):
            self.errors += misuses(term, schema, keys, matching=matching)
            return [Term(call.span, ANY, (*operands, *attributes.values()))]
        if schema.role is Role.CONSTANT:
            return [self.wrong(call.span, "write a constant as its value, or as a `const` name")]
        if schema.role is Role.IDENTITY and mode is Mode.MATCH:
            return [operands[0]]  # the search looks through every Identity
        first = self._intern(term, mode)
        return [first] + [Output(call.span, TENSOR, (first,), port) for port in range(1, count)]

    def _intern(self, term: Operation, mode: Mode) -> Term:
        """One term for all equal stateless expressions. A chain may be grouped anew each time."""
        if not term.pure or term.is_chain:
            return term
        key = (
            mode,
            term.ops,
            term.results,
            tuple(map(_identity, term.parts)),
            *((name, _identity(value)) for name, value in term.attributes.items()),
        )
        return self._interned.setdefault(key, term)


def _identity(term: Term) -> Any:
    if isinstance(term, Literal):
        return term.type, repr(term.value), term.approximate
    if isinstance(term, Formula) and all(isinstance(part, Literal) for part in term.parts):
        return term.operator, *map(_identity, term.parts)
    return term


def _chain(form: Form) -> tuple[Expression, ...]:
    """The operands of `a * b * c`, which the parser groups from the left."""
    left, right = form.parts
    if isinstance(left, Form) and left.operator == form.operator:
        return (*_chain(left), right)
    return left, right
