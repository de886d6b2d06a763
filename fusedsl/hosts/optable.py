"""Op schemas stored as text, one op a line, so that only the ops in use are parsed."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fusedsl.ir.schema import Attribute, OpSchema, Port, Role


class OpTable:
    def __init__(self, path: Path) -> None:
        lines = path.read_text("utf-8").splitlines()[1:]
        self._rows: dict[str, str] = dict(line.split("\t") for line in lines)
        self._parsed: dict[str, Sequence[OpSchema]] = {}

    def names(self) -> Iterable[str]:
        return self._rows

    def revisions(self, op: str) -> Sequence[OpSchema]:
        if op not in self._rows:
            return ()
        if op not in self._parsed:
            self._parsed[op] = [_decode(op, row) for row in json.loads(self._rows[op])]
        return self._parsed[op]


def render(header: str, ops: Mapping[str, Sequence[OpSchema]]) -> str:
    rows = (
        f"{op}\t{json.dumps([*map(encode, ops[op])], separators=(',', ':'))}" for op in sorted(ops)
    )
    return "\n".join([f"# {header}", *rows, ""])


def encode(schema: OpSchema) -> dict[str, Any]:
    def ports(ports: Sequence[Port]) -> list[dict[str, Any]]:
        return [{key: value for key, value in port._asdict().items() if value} for port in ports]

    row = {
        "inputs": ports(schema.inputs),
        "outputs": ports(schema.outputs),
        "attributes": {
            name: attribute._replace(default=_to_json(attribute.default))
            for name, attribute in schema.attributes.items()
        },
        "allowed": {key: " ".join(dtypes) for key, dtypes in schema.allowed_dtypes.items()},
        "role": schema.role is not Role.COMPUTE and schema.role.value,
        "pure": schema.pure,
        "commutative": schema.commutative,
        "since": schema.since,
        "keeps_shape": schema.keeps_shape,
    }
    return {key: value for key, value in row.items() if value}


def _decode(op: str, row: dict[str, Any]) -> OpSchema:
    return OpSchema(
        op,
        tuple(Port(**port) for port in row.get("inputs", ())),
        tuple(Port(**port) for port in row.get("outputs", ())),
        {
            name: Attribute(type_, required, _from_json(default), derived)
            for name, (type_, required, default, derived) in row.get("attributes", {}).items()
        },
        {key: tuple(dtypes.split()) for key, dtypes in row.get("allowed", {}).items()},
        Role(row.get("role", "compute")),
        pure=row.get("pure", False),
        commutative=row.get("commutative", False),
        since=row.get("since", 0),
        keeps_shape=row.get("keeps_shape", False),
    )


def _to_json(value: Any) -> Any:
    if isinstance(value, tuple):
        return [*map(_to_json, value)]
    return {"hex": value.hex()} if isinstance(value, bytes) else value


def _from_json(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_from_json, value))
    return bytes.fromhex(value["hex"]) if isinstance(value, dict) else value
