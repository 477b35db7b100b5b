import numpy as np
import pytest

import sphering
from tests.data import exact


@pytest.mark.parametrize("width", [4, 300])
def test_whiteness_is_the_worst_eigenvalue(width):
    Z = exact(50, 1.1, 1, 0.8, width=width) + 5
    assert sphering.whiteness(Z) == pytest.approx(1)
    assert sphering.whiteness(Z, rank=3) == pytest.approx(0.36)
    assert sphering.whiteness(Z, rank=np.int64(2)) == pytest.approx(0.21)
    with pytest.raises(ValueError, match="rank=-1"):
        sphering.whiteness(Z, rank=-1)
