import random

import pytest

from fuzz.table_target import SEEDS, check_table, mutated


@pytest.mark.parametrize("seed", range(4))
def test_every_input_gives_a_table_or_a_clear_error(seed):
    rng = random.Random(seed)
    outcomes = {check_table(mutated(rng.choice(SEEDS), rng)) for _ in range(100)}
    assert outcomes == {"table", "error"}


def test_a_control_code_in_a_name_does_not_break_the_message():
    assert check_table(b"\0a,b\x0bc\n1,2\n3,oops\n5,7\n4,1\n") == "error"
