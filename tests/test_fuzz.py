import random

import pytest

from tests import fuzz


@pytest.mark.parametrize("target", [fuzz.rules, fuzz.models])
def test_only_fuse_errors_come_out(target):
    source = random.Random(0)
    for _ in range(300):
        assert target(source.randbytes(source.randrange(40))) is None
