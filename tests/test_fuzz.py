import random
from collections import Counter

import pytest

from tests import fuzz


@pytest.mark.parametrize("target", [fuzz.rules, fuzz.models])
def test_only_fuse_errors_come_out(target):
    source = random.Random(0)
    outcomes = Counter(target(source.randbytes(source.randrange(40))) for _ in range(300))
    assert outcomes.keys() == {"refused", "unchanged", "fused"}, outcomes
