"""Tracing a function: noting each question that it puts to its arguments, and the answer.

The function runs on proxies, so it can learn nothing that is not noted. The trace is compiled to
straight-line Python, which asks other arguments the same questions. If every answer is the same, the
function would have taken the same path, and the trace builds its result from the new arguments.

This knows nothing of what the function does. It only needs it to be deterministic, to change nothing in
its arguments, and to test their classes with `isinstance`, since `type` would see the proxy.
"""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum
from types import MethodType
from typing import Any

MISS: Any = object()
"""What a trace gives if an answer differs."""
_LONGEST_ANSWER = 64
_MOST_LINES, _MOST_QUESTIONS = 5_000, 50_000


class Untraceable(BaseException):
    """The function asked too much, or did what a trace cannot repeat. Its own handlers let this pass."""


def trace(
    function: Callable[..., Any], arguments: Sequence[Any], constant_types: tuple[type, ...]
) -> Callable[..., Any]:
    """Objects of `constant_types` never change, so they are compared whole and need no proxy."""
    tracer = _Tracer((type(None), bool, Enum, str, bytes, *constant_types))
    names = [f"argument{index}" for index in range(len(arguments))]
    result = function(*map(tracer.answer, names, arguments))
    return tracer.compiled(names, result)


class _Tracer:
    def __init__(self, constant_types: tuple[type, ...]) -> None:
        self._constant_types = constant_types
        self._lines: list[str] = []
        self._names: dict[int, str] = {}
        self._constants: dict[str, Any] = {"MISS": MISS}
        """Users' text only ever gets into a trace through these, and never as source."""
        self._answers: dict[str, Any] = {}
        self._asked = 0
        self._proxies: dict[int, _Proxy] = {}

    def compiled(self, parameters: Sequence[str], result: Any) -> Callable[..., Any]:
        # Objects that were distinct must be so again. Those that were the same have been checked.
        objects = [
            proxy._name if _is_compared_by_identity(proxy._real) else f"id({proxy._name})"
            for proxy in self._proxies.values()
        ]
        self._miss_if(f"len({{{', '.join(objects)}}}) != {len(objects)}")
        lines = [f"def replay({', '.join(parameters)}):", *self._lines]
        exec("\n ".join([*lines, f"return {self.expression(result)}"]), self._constants)
        replay: Callable[..., Any] = self._constants["replay"]
        return replay

    def ask(self, question: str, get: Callable[[], Any]) -> Any:
        """`question` is the source of what `get` does."""
        self._asked += 1
        if self._asked > _MOST_QUESTIONS:
            raise Untraceable
        if question not in self._answers:
            self._answers[question] = self.answer(question, _without_failing(get))
        answer = self._answers[question]
        return copy.copy(answer) if type(answer) in (list, dict) else answer

    def call(self, source: str, method: Any, /, *given: Any, **named: Any) -> Any:
        texts = [*map(self.expression, given)]
        texts += (f"{name}={self.expression(value)}" for name, value in named.items())
        return self.ask(
            f"{source}({', '.join(texts)})",
            lambda: method(*_real(given), **{name: _real(value) for name, value in named.items()}),
        )

    def answer(self, question: str, real: Any) -> Any:
        """Note that `question` must give the like of `real`. Returns that, with proxies in it."""
        kind = type(real)
        if real is None or isinstance(real, bool | Enum):
            self._miss_if(f"{question} is not {self._constant(real)}")
        elif isinstance(real, self._constant_types):
            self._miss_if(f"{question} != {self._constant(real)}")
        elif id(real) in self._proxies:
            self._miss_if(f"{question} is not {self._proxies[id(real)]._name}")
            return self._proxies[id(real)]
        else:
            name = f"v{len(self._lines)}"
            self._miss_if(f"type({name} := {question}) is not {self._constant(kind)}")
            return self._contents(name, real)
        return real

    def _contents(self, name: str, real: Any) -> Any:
        kind = type(real)
        if kind is float and not abs(real) > 0:  # `==` would confuse the zeros, and refuse NaN
            self._miss_if(f"repr({name}) != {self._constant(repr(real))}")
        elif kind in (int, float):
            self._miss_if(f"{name} != {self._constant(real)}")
        elif isinstance(real, tuple | list | dict):
            return self._container(name, real)
        elif dataclasses.is_dataclass(real) and not _is_compared_by_identity(real):
            return kind(**{k: self.answer(f"{name}.{k}", v) for k, v in _fields(real).items()})
        else:
            return self._proxies.setdefault(id(real), _Proxy(self, name, real))
        return real

    def _container(self, name: str, real: Any) -> Any:
        if len(real) > _LONGEST_ANSWER:
            raise Untraceable
        if not _is_named_tuple(real):
            self._miss_if(f"len({name}) != {len(real)}" if real else name)
        if isinstance(real, dict):
            return dict(self.answer(f"[*{name}.items()]", [*real.items()]) if real else ())
        return _like(real, [self.answer(f"{name}[{i}]", each) for i, each in enumerate(real)])

    def expression(self, value: Any) -> str:
        """Source that makes the value anew, with the new arguments' objects in place of proxies."""
        kind = type(value)
        if kind is _Proxy:
            return str(value._name)
        if kind in (int, float) or isinstance(value, self._constant_types):
            return self._constant(value)
        if kind is dict:
            pairs = (f"{self.expression(k)}: {self.expression(v)}" for k, v in value.items())
            return f"{{{', '.join(pairs)}}}"
        if kind in (tuple, frozenset) and all(type(each) is str for each in value):
            return self._constant(value)
        if dataclasses.is_dataclass(value):
            parts = [f"{name}={self.expression(each)}" for name, each in _fields(value).items()]
        elif kind in (tuple, list) or _is_named_tuple(value):
            parts = [*map(self.expression, value)]
        else:
            raise Untraceable
        listed = "".join(f"{part}, " for part in parts)
        if kind in (tuple, list):
            return f"[{listed}]" if kind is list else f"({listed})"
        return f"{self._constant(kind)}({listed})"

    def _constant(self, value: Any) -> str:
        if value is None or type(value) is bool:
            return repr(value)
        name = self._names.setdefault(id(value), f"k{len(self._names)}")
        self._constants[name] = value
        return name

    def _miss_if(self, condition: str) -> None:
        if len(self._lines) > _MOST_LINES:
            raise Untraceable
        self._lines.append(f"if {condition}: return MISS")


class _Proxy:
    """Stands for one object. An operation that is not here fails, and so cannot go unnoted."""

    __slots__ = ("_name", "_real", "_tracer")
    _name: str
    _real: Any
    _tracer: _Tracer

    def __init__(self, tracer: _Tracer, name: str, real: Any) -> None:
        for slot, value in (("_tracer", tracer), ("_name", name), ("_real", real)):
            object.__setattr__(self, slot, value)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self._real)

    def __getattr__(self, attribute: str) -> Any:
        source = f"{self._name}.{attribute}"
        real = _without_failing(lambda: getattr(self._real, attribute))
        if isinstance(real, MethodType):
            return lambda *given, **named: self._tracer.call(source, real, *given, **named)
        return self._tracer.ask(source, lambda: real)

    def __setattr__(self, attribute: str, value: Any) -> None:
        raise Untraceable

    def __eq__(self, other: object) -> bool:
        if not _is_compared_by_identity(self._real):
            raise Untraceable
        return self is other

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        can_be_false = hasattr(self._real, "__bool__") or hasattr(self._real, "__len__")
        return not can_be_false or bool(self._tracer.call("bool", bool, self))

    def __iter__(self) -> Iterator[Any]:
        yield from self._tracer.call("list", list, self)

    def __len__(self) -> int:
        return int(self._tracer.call("len", len, self))

    def __contains__(self, item: Any) -> bool:
        return bool(self.__getattr__("__contains__")(item))

    def __getitem__(self, key: Any) -> Any:
        return self.__getattr__("__getitem__")(key)

    def __repr__(self) -> str:
        raise Untraceable


def _without_failing(get: Callable[[], Any]) -> Any:
    """An exception would be an answer that is not noted."""
    try:
        return get()
    except Exception as error:
        raise Untraceable from error


def _real(value: Any) -> Any:
    """With the objects themselves in place of their proxies."""
    if type(value) is _Proxy:
        return value._real
    if type(value) is dict:
        return dict(_real([*value.items()]))
    return _like(value, [*map(_real, value)]) if isinstance(value, tuple | list) else value


def _like(model: Any, elements: list[Any]) -> Any:
    return model._make(elements) if _is_named_tuple(model) else type(model)(elements)


def _fields(instance: Any) -> Mapping[str, Any]:
    return {f.name: getattr(instance, f.name) for f in dataclasses.fields(instance) if f.init}


def _is_named_tuple(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")


def _is_compared_by_identity(value: Any) -> bool:
    return not any("__eq__" in vars(kind) for kind in type(value).__mro__[:-1])
