import pickle
from dataclasses import FrozenInstanceError, replace

import pytest

from sphering.runtime.records import record


@record
class Span:
    start: int = 0
    stop: int


@record
class Steps(Span):
    step: int = 1


def test_a_record_has_its_defaults_and_inherited_fields():
    steps = pickle.loads(pickle.dumps(replace(Steps(stop=5), step=2)))
    assert repr(steps) == "Steps(start=0, stop=5, step=2)"


def test_a_record_refuses_wrong_fields_and_changes():
    with pytest.raises(TypeError, match="no field 'size'"):
        Steps(size=3)
    with pytest.raises(FrozenInstanceError):
        Steps(stop=5).step = 2
