import gc

import faiss
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sphering import PCA, Whitener, export
from sphering.runtime import memory
from tests.data import correlated, exact
from tests.export.agreement import assert_rows, assert_scores


def test_both_directions_agree_before_and_after_a_file(fitted, tmp_path):
    estimator, X = fitted
    rows, index = X.reshape(len(X), -1), export.to_faiss(estimator)
    gc.collect()  # The index alone must keep its parts alive.
    index.add(rows)
    faiss.write_index(index, str(tmp_path / "index"))
    # FAISS multiplies in float32 even where `transform` would not.
    amplification = max(1, estimator.model_.map.amplification / 32)
    for each in (index, faiss.read_index(str(tmp_path / "index"))):
        Z = each.index.reconstruct_n(0, len(X))
        assert_scores(Z, estimator, X, amplification)
        assert_rows(each.reconstruct_n(0, len(X)), estimator, Z)
        assert_rows(each.reconstruct(7)[None], estimator, Z[7:8])
        assert_array_equal(each.search(rows[:9], 1)[1][:, 0], np.arange(9))


@pytest.mark.parametrize("description", ["IVF4,Flat", "HNSW8", "SQfp16", "IDMap2,Flat"])
def test_other_kinds_of_index(description):
    X = correlated(500, 12).astype(np.float32)
    pca = PCA(8, whiten=True).fit(X)
    index = export.to_faiss(pca, faiss.index_factory(8, description))
    index.train(X)
    index.add_with_ids(X, np.arange(500)) if "IDMap" in description else index.add(X)
    index = faiss.deserialize_index(faiss.serialize_index(index))
    assert_array_equal(index.search(X[:20], 1)[1][:, 0], np.arange(20))
    if "IVF" in description:
        faiss.extract_index_ivf(index).make_direct_map()
    assert np.abs(index.reconstruct(3) - pca.reconstruct(X)[3]).max() < 2e-3


def test_an_unfit_index_is_refused():
    pca = PCA(3).fit(correlated(20, 6))
    with pytest.raises(ValueError, match=r"has 6 dimensions.*faiss.IndexFlatL2\(3\)"):
        export.to_faiss(pca, faiss.IndexFlatL2(6))
    with pytest.raises(TypeError, match=r"faiss.index_factory\(3, 'HNSW32'\)"):
        export.to_faiss(pca, "HNSW32")
    for index in (faiss.IndexFlatL2(3), faiss.index_factory(3, "HNSW32")):
        assert export.to_faiss(pca, index).d == 6


def test_what_float32_cannot_hold_is_refused():
    X = exact(100, 1, 1e-2, 1e-8)
    with pytest.raises(ValueError, match=r"magnifies rounding.*smaller n_components"):
        export.to_faiss(Whitener("pca", input_precision="float64").fit(X))
    for factor in (1e20, 1e-50):
        with pytest.raises(ValueError, match="Rescale them"):
            export.to_faiss(Whitener("pca", 2).fit(X * factor))
    assert export.to_faiss(Whitener("pca", 2).fit(X)).index.d == 2


def test_a_square_matrix_too_large_for_memory_is_refused(monkeypatch):
    X = correlated(10, 3000)
    whitener, reduced = Whitener().fit(X), Whitener("pca", 5).fit(X)
    monkeypatch.setattr(memory, "free_memory", lambda: 10**8)
    with pytest.raises(MemoryError, match="method='pca' and a small n_components"):
        export.to_faiss(whitener)
    assert export.to_faiss(reduced).d == 3000


def test_timestamps_are_refused_unless_the_fit_allows_for_float32():
    X = np.random.default_rng(0).normal(size=(200, 2)) * [30, 1] + [1.7e9, 0]
    whitener = Whitener().fit(X)
    with pytest.raises(ValueError, match=r"FAISS takes only float32.*input_precision='float32'"):
        export.to_faiss(whitener)
    assert export.to_faiss(Whitener(input_precision="float32").fit(X)).d == 2
    plain = faiss.IndexFlatL2(2)
    plain.add(whitener.transform(X))
    assert_array_equal(plain.search(whitener.transform(X[:3]), 1)[1].ravel(), [0, 1, 2])
