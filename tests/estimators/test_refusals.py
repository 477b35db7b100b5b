"""Calls that cannot be served, and what their errors say."""

import pickle

import dask.array as da
import numpy as np
import pytest
import torch
from scipy import sparse

from sphering import PCA, Batches, BlockWhitener, Moments, Whitener, moments
from sphering.runtime import memory
from tests.data import correlated

X = correlated(60, 4)
FITTED, TURNED = PCA().fit(X), PCA(sample_axis=1).fit(X.T)
DROPPING = PCA(missing="drop").fit(X)
SPARSE = sparse.csr_array(([1, np.nan, np.inf], ([0, 5, 700], [0, 1, 2])), shape=(900, 300))


def thirds():
    return Batches(np.split(X, 3))


CALLS = {
    "cannot be reached.*20 axes": lambda: Whitener("pca-cor", 0.99, shrinkage=0.5).fit(
        correlated(20, 100)
    ),
    "Batches got int": lambda: Batches(3),
    "A batch must know its length": lambda: PCA().fit(Batches([thirds()])),
    "The batches have 60 rows": lambda: PCA().fit(thirds(), sample_weight=np.ones(70)),
    "The batches have at least 40 rows": lambda: PCA().fit(thirds(), sample_weight=np.ones(30)),
    "out is a list": lambda: FITTED.transform(X, out=[]),
    "dtype is float32, but out": lambda: FITTED.inverse_transform(X, np.float32, X.copy()),
    "Results cannot have type .*bfloat16": lambda: FITTED.inverse_transform(X, torch.bfloat16),
    "With sample_axis=1, out must be": lambda: TURNED.transform(X.T, out=sparse.csr_array(X.T)),
    "Expected 2D array|reshape": lambda: PCA(sample_axis=1).fit(X[0]),
    "not one of NumPy's numbers": lambda: PCA().fit(np.zeros((3, 2), "V4")),
    "int16 cannot hold": lambda: DROPPING.inverse_transform(X * np.nan, np.int16),
    "inf.* row 700, column 2": lambda: PCA(2, missing="impute").fit(SPARSE),
    "no rows|0 sample": lambda: moments(X[:0]),
    "Moments": lambda: FITTED.transform(moments(X)),
    "covariance has type": lambda: Moments.from_covariance([["1"]], [0], 9),
    "needs a count over 1": lambda: moments(X[:1]).covariance,
    "unsupported operand": lambda: moments(X) + 1,
    "lists groups of columns": lambda: BlockWhitener([[0, 1], [2, 3]]).fit(X.reshape(-1, 2, 2)),
    "Each tile has components": lambda: BlockWhitener([[0, 1], [2, 3]]).fit(X).model_.spectrum,
    "NaN.* row 0": lambda: PCA().partial_fit(X * np.nan),
    "sample_weight": lambda: PCA().fit(da.from_array(X), sample_weight=da.from_array(-1.0)),
}


@pytest.mark.parametrize("message", CALLS)
def test_a_refusal_names_its_cause(message):
    with pytest.raises((ValueError, TypeError), match=message):
        CALLS[message]()


def test_an_error_is_plain_text_to_logs_and_to_other_processes():
    with pytest.raises(ValueError, match="must be between") as caught:
        PCA(9).fit(X)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.args == caught.value.args == (str(error),)


def test_a_job_that_is_too_large_is_told_what_would_fit(monkeypatch):
    monkeypatch.setattr(memory, "free_memory", lambda: 150e6)
    wide = correlated(2500, 2500)
    with pytest.raises(MemoryError, match=r"Set n_components.*Batches\(function\)"):
        PCA(2).fit(iter([wide]))
    with pytest.raises(MemoryError, match=r"Pass a small n_components"):
        PCA().fit(wide)
    assert PCA(2).fit(Batches(lambda: [wide])).rank_ == 2
