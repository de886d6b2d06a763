import random
from collections import Counter

import pytest

from tests import fuzz


@pytest.mark.parametrize("target", [fuzz.rules, fuzz.models])
def test_only_fuse_errors_come_out(target):
    source = random.Random(0)
    outcomes = Counter(target(source.randbytes(source.randrange(40))) for _ in range(300))
    assert outcomes.keys() == {"refused", "unchanged", "fused"}, outcomes


def test_the_scanner_agrees_with_protobufs_parser():
    source = random.Random(0)
    outcomes = Counter(fuzz.scanner(source.randbytes(source.randrange(9))) for _ in range(3000))
    assert min(outcomes["refused"], outcomes["left"]) > 500, outcomes
