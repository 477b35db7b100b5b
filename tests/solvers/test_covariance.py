import numpy as np

from sphering import Whitener
from tests.data import exact, variances


def test_float32_spreads_that_run_into_the_noise_are_white_in_mixed_units():
    for seed in range(10):
        units = 10 ** np.random.default_rng(seed).uniform(0, 15, 75)
        X = (exact(400, *np.logspace(0, -7, 75), seed=seed) * units).astype(np.float32)
        whitener = Whitener("pca").fit(X)
        found = variances(whitener.transform(X))[: whitener.rank_]
        assert np.abs(found - 1).max() < 3e-4
