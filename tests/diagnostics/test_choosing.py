import numpy as np
import pytest
from sklearn.datasets import load_wine

import sphering
from sphering.model.choosing import RULES, _marchenko_pastur_median, _noise
from tests.data import exact

WINE = load_wine().data
PICKS = {"parallel": 3, "gavish-donoho": 3, "kaiser": 3, "broken-stick": 2, "mle": 12}


def test_the_rules_on_scaled_wine():
    assert sphering.choose_components(WINE, scale=True) == PICKS
    assert sphering.choose_components(sphering.moments(WINE), scale=True) == PICKS


@pytest.mark.parametrize("rule", RULES)
def test_each_name_works_as_n_components(rule):
    assert sphering.PCA(rule, scale=True).fit_transform(WINE).shape == (178, PICKS[rule])
    assert sphering.Whitener("zca-cor", rule).partial_fit(WINE).rank_ == PICKS[rule]


@pytest.mark.parametrize("shape", [(500, 40), (100, 100), (40, 500)])
def test_pure_noise_has_no_components(shape):
    X = np.random.default_rng(0).normal(size=shape)
    found = sphering.choose_components(X)
    assert (found["gavish-donoho"], found["parallel"]) == (0, 0)
    assert ("mle" in found) == (shape[0] >= shape[1])
    assert sphering.PCA("gavish-donoho").fit_transform(X).shape == (shape[0], 0)


@pytest.mark.parametrize("shape", [(400, 60), (60, 400)])
@pytest.mark.parametrize("size", [1e-100, 1, 1e100])
def test_planted_components_are_found_at_any_scale(shape, size):
    X = exact(shape[0], 9, 8, 7, 6, width=shape[1]) + np.random.default_rng(1).normal(size=shape)
    found = sphering.choose_components(X * size)
    assert (found["gavish-donoho"], found["parallel"]) == (4, 4)


def test_white_or_constant_data_has_nothing_that_stands_out():
    for X in (exact(50, 1, 1, 1, 1), np.ones((50, 4))):
        found = sphering.choose_components(X)
        assert [found[rule] for rule in RULES if rule != "mle"] == [0, 0, 0, 0]


def test_the_threshold_for_a_square_matrix_is_the_published_one():
    # Gavish and Donoho (2014) give 2.858 times the median singular value.
    assert np.sqrt(16 / 3 / _marchenko_pastur_median(1)) == pytest.approx(2.858, abs=5e-4)


@pytest.mark.parametrize("standardised", [False, True])
@pytest.mark.parametrize("rows", [5, 30])
def test_the_noise_of_parallel_analysis_is_that_of_drawing_whole_tables(rows, standardised):
    random, sizes = np.random.default_rng(0), np.ones(8) if standardised else np.arange(1.0, 9)
    matrix = np.corrcoef if standardised else np.cov
    tables = random.normal(size=(1500, 8, rows)) * np.sqrt(sizes)[:, None]
    plain = np.mean([np.linalg.eigvalsh(matrix(table))[::-1] for table in tables], axis=0)
    quick = np.mean([_noise(random, rows - 1, sizes, standardised) for _ in tables], axis=0)
    np.testing.assert_allclose(quick, plain[: len(quick)], rtol=0.06)
