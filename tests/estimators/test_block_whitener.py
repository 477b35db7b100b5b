"""Each block must come out as `Whitener` would have made it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer

from sphering import Batches, BlockWhitener, Whitener
from sphering.solvers import blockwise
from tests.data import METHODS, assert_restored, assert_white, correlated, exact
from tests.images import crops, smooth

SETTINGS = [
    *({"method": method} for method in METHODS),
    {"epsilon": 0.1},
    {"relative_epsilon": 0.01, "power": 0.5},
    {"shrinkage": 0.2},
    {"shrinkage": "oas", "method": "zca-cor"},
    {"shrinkage": "oas", "method": "cholesky"},
    {"center": False, "ddof": 0},
]


def tiles(X, height, width):
    for top in range(0, X.shape[1], height):
        for left in range(0, X.shape[2], width):
            yield X[:, top : top + height, left : left + width].reshape(len(X), -1)


@pytest.fixture
def as_one_batch(monkeypatch):
    monkeypatch.setattr(
        blockwise, "from_factor", lambda *_: pytest.fail("a block was solved alone")
    )


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_each_tile_is_whitened_by_itself(settings, as_one_batch):
    X = smooth(150, 7, 8, 2)
    whitener = BlockWhitener((3, 5), **settings)
    Z = whitener.fit_transform(X)
    for tile, scores in zip(tiles(X, 3, 5), tiles(Z, 3, 5), strict=True):
        assert_allclose(scores, Whitener(**settings).fit_transform(tile), atol=1e-8)
    assert_restored(whitener.inverse_transform(Z), X)


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_shared_tiles_are_whitened_together(settings):
    X = smooth(20, 7, 11, 2)
    Z = BlockWhitener((3, 5), shared=True, **settings).fit_transform(X)
    rows, scores = (np.vstack(list(tiles(each[:, :6, :10], 3, 5))) for each in (X, Z))
    assert_allclose(scores, Whitener(**settings).fit_transform(rows), atol=1e-8)


@pytest.mark.parametrize("method", METHODS)
def test_a_shared_edge_is_whitened_by_its_part_of_the_covariance(method):
    X = smooth(200, 4, 4, 3)
    whitener = BlockWhitener(4, shared=True, method=method).fit(X)
    for corner in (X[:, :3], X[:, :, :1], X[:, :2, :3]):
        Z = whitener.transform(corner)
        expected = Whitener(method).fit_transform(corner)
        assert_allclose(Z.reshape(expected.shape), expected, atol=1e-9)


@pytest.mark.parametrize("shared", [False, True])
def test_a_null_direction_is_not_amplified_at_an_edge(shared):
    X = crops(300, 6, 7)[..., [1, 1, 1]]
    whitener = BlockWhitener(4, shared=shared).fit(X)
    tinted = X[:5] ^ np.uint8([1, 0, 0])
    assert np.abs(whitener.transform(tinted) - whitener.transform(X[:5])).max() < 2
    assert whitener.rank_ == (16 if shared else 42)


def test_tiles_of_photographs_are_white(as_one_batch):
    X = crops(600, 20, 19)
    for scores in tiles(BlockWhitener(8).fit_transform(X), 8, 8):
        assert scores.dtype == np.float32
        assert_white(scores, scores.shape[1])


@pytest.mark.parametrize("method", METHODS)
def test_few_pictures_and_constant_cells_stay_in_the_batch(method, as_one_batch):
    X = smooth(10, 8, 8, 2)
    X[:, :4, :4] = 7
    X[:, 5, 1] = 2
    whitener = BlockWhitener(4, method=method).fit(X)
    assert whitener.rank_ == 3 * 9
    for scores, rank in zip(tiles(whitener.transform(X), 4, 4), (0, 9, 9, 9), strict=True):
        assert_white(scores, rank)
    new = smooth(3, 8, 8, 2, seed=1)
    assert_restored(whitener.inverse_transform(whitener.transform(new)), new, spread=3)


@pytest.mark.parametrize("method", ["zca", "zca-cor", "cholesky"])
def test_null_directions_get_the_scale_that_whitener_gives(method):
    X, new = smooth(5, 12) * np.arange(1, 13), smooth(3, 12, seed=1)
    Z = BlockWhitener(9, method=method).fit(X).transform(new)
    assert_allclose(Z[:, :9], Whitener(method).fit(X[:, :9]).transform(new[:, :9]), atol=1e-9)


def test_a_constant_tile_takes_the_largest_spread():
    X = smooth(50, 4, 4) * 1e6
    X[:, :2, :2] = 5
    Z = BlockWhitener(2).fit(X).transform(X[:1] + 1e6)
    assert_allclose(Z[0, :2, :2], 1e6 / X.std(axis=0, ddof=1).max())


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("batched", [False, True])
def test_hard_blocks_beside_easy_ones(method, batched):
    parts = [
        exact(1000, 1, 1e-3, 1e-6, 1e-9),
        correlated(1000, 4),
        correlated(1000, 4, 1) * [1e13, 1e9, 1e4, 1],
        np.tile(correlated(1000, 2), 2),
        exact(1000, 3, 2, 1) + 1e8,
    ]
    X = np.hstack(parts)
    whitener = BlockWhitener(4, method=method)
    Z = whitener.fit_transform(Batches(np.array_split(X, 3)) if batched else X)
    for scores, rank in zip(np.split(Z, [4, 8, 12, 16], axis=1), (4, 4, 4, 2, 3), strict=True):
        assert_white(scores, rank)
    assert_restored(whitener.inverse_transform(Z), X)
    assert whitener.plan_.passes == 2


def test_one_pass_whitens_mixed_units_and_doubled_columns():
    X = np.hstack([load_breast_cancer().data, np.tile(correlated(569, 5), 2)])
    Z = BlockWhitener(30).partial_fit(X[:300]).partial_fit(X[300:]).transform(X)
    assert_white(Z[:, :30], 30)
    assert_white(Z[:, 30:], 5)


@pytest.mark.parametrize("shared", [False, True])
def test_groups_of_columns_by_name_or_number(shared):
    X = pd.DataFrame(correlated(80, 6), columns=list("abcdef"), index=range(5, 85))
    groups = [["e", "a", 2], [1, "f", "d"]]
    whitener = BlockWhitener(groups, shared=shared).set_output(transform="pandas")
    Z = whitener.fit_transform(X)
    assert_array_equal(whitener.blocks_, [[4, 0, 2], [1, 5, 3]])
    halves = [Z[list("eac")].to_numpy(), Z[list("bfd")].to_numpy()]
    for scores in [np.vstack(halves)] if shared else halves:
        assert_white(scores, 3)
    pd.testing.assert_frame_equal(whitener.inverse_transform(Z), X)
    with pytest.raises(ValueError, match="same order"):
        whitener.inverse_transform(Z[list("fedcba")])


def test_the_attributes_describe_the_map():
    X = correlated(60, 6)
    whitener = BlockWhitener([[0, 3, 4], [5], [1, 2]]).fit(X)
    Z, Y = whitener.transform(X), X - whitener.mean_
    attributes = whitener.whitening_, whitener.coloring_, whitener.explained_variance_
    for block, W, C, variances in zip(whitener.blocks_, *attributes, strict=True):
        assert_allclose(Y[:, block] @ W.T, Z[:, block], atol=1e-12)
        assert_allclose(C @ W, np.eye(len(block)), atol=1e-12)
        assert_allclose(variances, Whitener().fit(X[:, block]).explained_variance_)
    shared = BlockWhitener(3, shared=True).fit(X)
    assert_allclose((X[:, 3:] - shared.mean_) @ shared.whitening_.T, shared.transform(X)[:, 3:])


def test_volumes_and_signals():
    for shape, block in (((300, 4, 5, 6), (2, 3, 4)), ((300, 10, 3), (4,))):
        X = smooth(*shape)
        whitener = BlockWhitener(block).fit(X)
        Z = whitener.transform(X).reshape(300, -1)
        for columns in whitener.blocks_:
            assert_white(Z[:, columns], len(columns))


@pytest.mark.parametrize(
    ("block_shape", "shared", "message"),
    [
        (0, False, "block_shape=0 is not allowed"),
        (2.5, False, "block_shape=2.5 is not allowed"),
        ([[0, 1], []], False, "is not allowed"),
        (2, "yes", "shared='yes' is not allowed"),
        ([[0, 1], [1, 2, 3]], False, "column 1 2 times"),
        ([[0, 1], [3]], False, "column 2 0 times"),
        ([[0, 1], [2, 3, "age"]], False, "column 'age', which X lacks"),
        ([[0], [1, 2, 3]], True, "Pass shared=False"),
        ((2, 2), False, "2 pixel axes"),
        (5, True, "too small"),
    ],
)
def test_impossible_blocks_are_refused(block_shape, shared, message):
    with pytest.raises(ValueError, match=message):
        BlockWhitener(block_shape, shared=shared).fit(correlated(20, 4))


def test_other_sizes_need_a_shared_map():
    X, other = smooth(30, 4, 4), smooth(2, 5, 9)
    with pytest.raises(ValueError, match=r"expecting \(4, 4\).*shared=True"):
        BlockWhitener(2).fit(X).transform(other)
    assert BlockWhitener(2, shared=True).fit(X).transform(other).shape == other.shape


def test_blocks_too_large_for_memory_are_refused():
    X = np.broadcast_to(np.uint8(0), (2, 4000, 4000))
    with pytest.raises(MemoryError, match=r"needs .* TB.*shared=True"):
        BlockWhitener(500).fit(X)
