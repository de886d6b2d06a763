from pathlib import Path

import pytest

import fusedsl
from tests.support.data import read_cases

CASES = read_cases(Path(__file__).with_name("errors.txt"))


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_message(case):
    with pytest.raises(fusedsl.FuseError) as caught:
        fusedsl.parse_rules(case["rules"], name="r.fuse")
    assert str(caught.value) == case["expect"]
