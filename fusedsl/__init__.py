"""A declarative language for graph-fusion rules, and the engine that applies them."""

from fusedsl.api import Result, apply, dialect, find
from fusedsl.errors import FuseError, VerificationError
from fusedsl.graph.protocol import Edit, Facts, Graph, NewNode, Node
from fusedsl.hosts.adapter import check_graph
from fusedsl.language.rules import RuleSet
from fusedsl.library import load_rules, parse_rules
from fusedsl.rewriting.results import Fusion, Skip
from fusedsl.verifying.report import Check

__version__ = "0.1.0"

__all__ = [
    "Check",
    "Edit",
    "Facts",
    "FuseError",
    "Fusion",
    "Graph",
    "NewNode",
    "Node",
    "Result",
    "RuleSet",
    "Skip",
    "VerificationError",
    "apply",
    "check_graph",
    "dialect",
    "find",
    "load_rules",
    "parse_rules",
]
