"""A one-step mutant of a matched region is refused, or its fusion computes the same."""

import pytest

import fusedsl
from tests.support import graphs
from tests.support.checks import wrongly_fused
from tests.support.data import shipped
from tests.support.mutants import affordable, mutants, subject

RULES = [rule.name for rule in shipped() if rule.dialect == "tensorflow"]


@pytest.mark.parametrize("rule", RULES)
def test_no_mutant_is_fused_wrongly(rule, record_property):
    graph, feeds, fusion = subject(rule)
    most = affordable(graph, nodes=4000)
    wrong, tried, fused = wrongly_fused(shipped(rule), graph, feeds, fusion, most)
    record_property("mutants", (tried, fused))
    assert tried > fused > 0
    assert wrong == []


def test_a_lax_rule_is_caught():
    lax = fusedsl.parse_rules("""
        op Swish(x) -> y { attr scale: float = 1.0 }
        rule Lax {
            input x
            output y
            const ignored: float
            match { y = x * Sigmoid(ignored * x) }
            replace { y = Swish(x, scale = 1.702) }
        }""")
    case = graphs.build(
        "x = Placeholder(dtype='float32', shape=[9])\ny = Mul(x, Sigmoid(Mul(1.702, x)))"
    )
    wrong, _, _ = wrongly_fused(lax, case, graphs.random_feeds(case), *fusedsl.find(lax, case))
    assert [what.split(": ")[1] for what in wrong] == ["constant + 1", "constant * 1.01"]


def test_loop_mutants_swap_gates_and_back_edges():
    graph, _, fusion = subject("DynamicRNN")
    kinds = {mutant.what.split(": ")[1] for mutant in mutants(graph, fusion.replaced)}
    assert {"gates swapped", "back edges swapped"} <= kinds
