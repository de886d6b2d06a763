"""A declarative language for graph-fusion rules, and the engine that applies them."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fusedsl.api import Result, apply, dialect, find, test_rules
    from fusedsl.errors import FuseError, VerificationError
    from fusedsl.hosts.adapter_check import check_graph
    from fusedsl.hosts.protocol import Edit, Graph, NewNode, Node
    from fusedsl.ir.facts import Facts
    from fusedsl.language.rules import RuleSet
    from fusedsl.library import load_rules, parse_rules
    from fusedsl.rewriting.results import Fusion, Skip
    from fusedsl.testing.results import Counterexample, RuleTest
    from fusedsl.verifying.report import Check
else:
    _HOMES = "errors", "hosts.protocol", "library", "api", "testing.results", "hosts.adapter_check"

    def __getattr__(name: str) -> object:
        """The engine is imported on first use, so that the command can set itself up before."""
        if name not in __all__:
            raise AttributeError(f"module 'fusedsl' has no attribute {name!r}")
        modules = (import_module(f"fusedsl.{module}") for module in _HOMES)
        return next(getattr(module, name) for module in modules if hasattr(module, name))

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


__version__ = "0.1.0"

__all__ = [
    "Check",
    "Counterexample",
    "Edit",
    "Facts",
    "FuseError",
    "Fusion",
    "Graph",
    "NewNode",
    "Node",
    "Result",
    "RuleSet",
    "RuleTest",
    "Skip",
    "VerificationError",
    "apply",
    "check_graph",
    "dialect",
    "find",
    "load_rules",
    "parse_rules",
    "test_rules",
]
