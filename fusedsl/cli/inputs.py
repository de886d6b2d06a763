"""What several commands do alike: load the rules and the model, and print JSON."""

import argparse
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fusedsl.errors import FuseError, did_you_mean
from fusedsl.graph.view import View
from fusedsl.hosts import registry
from fusedsl.hosts.model import Model
from fusedsl.language.rules import RuleSet
from fusedsl.library import load_rules
from fusedsl.matching.scopes import Scopes

JSON_VERSION = 1
_MODEL_SUFFIXES = (".pb", ".pbtxt", ".meta", ".onnx")


class CheckFailed(FuseError):
    """A check that the user asked for has failed: exit status 1."""

    def __init__(self, message: str, report: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.report = report or {}


def rules_and_model(options: argparse.Namespace) -> tuple[RuleSet, Model]:
    *rule_paths, model_path = map(Path, options.paths)
    for path in rule_paths:
        if path.suffix in _MODEL_SUFFIXES:
            raise FuseError(
                f"{path}: expected rules here; the model goes last, and -o names the output"
            )
    if model_path.suffix == ".fuse":
        raise FuseError(
            f"{model_path}: expected a model here; the model goes last, after the rules"
        )
    rules = load_rules(*rule_paths, enable=options.enable, disable=options.disable)
    if rule_paths and not rules and not options.disable:
        raise FuseError(
            f"{', '.join(map(str, rule_paths))}: there is no rule here, only patterns or ops"
        )
    return rules, registry.read_model(model_path)


def find_scope(
    views: Sequence[tuple[str | None, View]], wanted: str
) -> tuple[str | None, View, str]:
    """The scope with this path, or else the first whose path ends so."""
    everywhere = [(label, view, Scopes(view)) for label, view in views]
    for label, view, scopes in everywhere:
        if wanted.rstrip("/") in scopes.children and wanted.strip("/"):
            return label, view, wanted.rstrip("/")
    for label, view, scopes in everywhere:
        for path in scopes.instances(wanted.strip("/")):
            return label, view, path
    paths = {path for _, _, scopes in everywhere for path in scopes.children}
    hint = did_you_mean(wanted, paths | {path.rpartition("/")[2] for path in paths})
    raise FuseError(f"the model has no scope `{wanted}`{hint or '; `fusedsl scopes` lists them'}")


def print_json(**fields: Any) -> None:
    print(json.dumps(_plain({"version": JSON_VERSION, **fields}), indent=2))


def _plain(value: Any) -> Any:
    """JSON has no infinities, so those become strings."""
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return {name: _plain(getattr(value, name)) for name in value.__dataclass_fields__}
