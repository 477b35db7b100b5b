import os

import pytest
import scipy.linalg  # noqa: F401  It has a BLAS of its own, which must be loaded to be held.

from sphering.core import threads

# PyTorch's and FAISS's threads would spin as BLAS's do.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


@pytest.fixture(autouse=True)
def two_threads(request):
    """Share passes between two threads on any machine, and hold BLAS to one.

    BLAS's threads spin while they wait for each other. With a test on every core, that makes small
    products many times slower.
    """
    if request.node.get_closest_marker("blas_threads"):
        yield
    else:
        with threads.reserved(2):
            yield
