import copy
import io
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import sphering
from sphering import PCA, BlockWhitener, ConvWhitener, Moments, Whitener

RANDOM = np.random.default_rng(0)
TABLE = RANDOM.normal(size=(60, 5)) @ RANDOM.normal(size=(5, 5)) + 3
SINGULAR = np.column_stack([TABLE, TABLE[:, 0] - TABLE[:, 1]]) * 10.0 ** np.arange(-3, 3)
WIDE = RANDOM.normal(size=(12, 200))
IMAGES = RANDOM.integers(0, 256, (30, 5, 7, 2), dtype=np.uint8)
FRAME = pd.DataFrame(TABLE, columns=list("abcde")).astype({"a": "float32"})

CASES = {
    "pca": (PCA(2), TABLE),
    "float32": (PCA(0.9, whiten=True, input_precision="float32"), TABLE.astype("float32")),
    "frame": (PCA(2, scale=True).set_output(transform="pandas"), FRAME),
    "arpack": (PCA(3, svd_solver="arpack"), WIDE),
    "imputing": (PCA(2, missing="impute"), np.where(np.eye(60, 5), np.nan, TABLE)),
    "cholesky": (Whitener("cholesky"), TABLE),
    "singular": (Whitener(), SINGULAR),
    "factored": (Whitener(), WIDE),
    "subspace": (Whitener(), WIDE * np.logspace(-3, 3, 200)),
    "shrunk": (Whitener("zca-cor", shrinkage="oas"), TABLE),
    "blocks": (BlockWhitener(2), IMAGES),
    "shared": (BlockWhitener(2, shared=True), IMAGES),
    "groups": (BlockWhitener([["a", "d"], ["b", "c", "e"]]), FRAME),
    "filter": (ConvWhitener(3), IMAGES),
}
FITS = [(name, "fit") for name in CASES]
FITS += [(name, "partial_fit") for name in ("pca", "frame", "blocks", "shared", "groups", "filter")]


@pytest.fixture(params=FITS, ids="-".join)
def fitted(request):
    (est, X), method = CASES[request.param[0]], request.param[1]
    return getattr(clone(est), method)(X), X


def named_in(value):
    """Return the names outside NumPy that a pickle of `value` refers to."""
    names = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    Recorder(io.BytesIO(pickle.dumps(value))).load()
    return {name for name in names if not name.startswith("numpy.")}


def attributes(est):
    names = (name for name in dir(est) if name.endswith("_") and not name.startswith("_"))
    return {name: getattr(est, name) for name in names if hasattr(est, name)}


def test_a_pickle_names_only_the_public_class(fitted):
    est, _ = fitted
    assert named_in(est) == named_in(clone(est)) == {f"sphering.{type(est).__name__}"}


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_use_does_not_change_a_pickle(fitted, protocol):
    est, X = fitted
    before = pickle.dumps(est, protocol)
    est.inverse_transform(est.transform(X))
    est.transform(X[:1])
    assert "mean_" in attributes(est)
    if hasattr(est, "outliers"):
        est.outliers(X)
    if isinstance(est, PCA):
        for _ in range(2):
            est.set_params(whiten=not est.whiten).transform(X)
    assert pickle.dumps(est, protocol) == before


def test_a_copy_gives_the_same_bits(fitted, tmp_path):
    est, X = fitted
    joblib.dump(est, tmp_path / "model")
    mapped = joblib.load(tmp_path / "model", mmap_mode="r")
    Z = est.transform(X)
    for other in (pickle.loads(pickle.dumps(est)), copy.deepcopy(est), mapped):
        assert_array_equal(other.transform(X), Z)
        assert_array_equal(other.inverse_transform(Z), est.inverse_transform(Z))
        assert attributes(other).keys() == attributes(est).keys()
        assert (other.get_params(), other.plan_) == (est.get_params(), est.plan_)


def test_a_changed_whiten_survives():
    pca = pickle.loads(pickle.dumps(PCA(2).fit(TABLE).set_params(whiten=True)))
    assert sphering.whiteness(pca.transform(TABLE)) < 1e-12


@pytest.mark.parametrize("first_weight", [0, 1])
def test_a_running_fit_with_too_few_rows_goes_on(first_weight):
    pca = PCA(2).partial_fit(TABLE[:1], sample_weight=[first_weight])
    pca = pickle.loads(pickle.dumps(pca)).partial_fit(TABLE[1:])
    assert_allclose(pca.components_, PCA(2).fit(TABLE[1 - first_weight :]).components_)


def test_moments_pickle_as_plain_values():
    for moments in (sphering.moments(FRAME), Moments.from_covariance(np.eye(5), np.ones(5), 9)):
        before = pickle.dumps(moments)
        expected = PCA().fit(moments + moments).components_
        assert pickle.dumps(moments) == before
        assert named_in(moments) == {"sphering.Moments"}
        assert_array_equal(PCA().fit(pickle.loads(before) + moments).components_, expected)


def test_a_newer_pickle_is_refused():
    with pytest.raises(ValueError, match="Upgrade sphering"):
        PCA().__setstate__(PCA().__getstate__() | {"_pickle_version": 99})
