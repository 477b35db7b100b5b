"""Figures that other people published, or that R computes."""

import gzip
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris

import sphering
from tests.system import require

IRIS = load_iris().data

# Table 2 of Kessy, Lewin and Strimmer (2018), The American Statistician 72:309-314: cor(zᵢ, xᵢ)
# for each column, the traces of Φ = cov(z, x) and Ψ = cor(z, x), and max diag of ΦΦᵀ and ΨΨᵀ.
KESSY = {
    "zca": [0.7137, 0.9018, 0.8843, 0.5743, 2.9829, 3.0742, 3.1163, 1.9817],
    "pca": [0.8974, 0.8252, 0.0121, 0.1526, 1.2405, 1.8874, 4.2282, 2.8943],
    "cholesky": [0.376, 0.8871, 0.27, 1.0, 1.9368, 2.5331, 3.9544, 2.7302],
    "zca-cor": [0.8082, 0.964, 0.6763, 0.7429, 2.8495, 3.1914, 1.7437, 1.0],
    "pca-cor": [0.8902, 0.8827, 0.0544, 0.0754, 1.2754, 1.9027, 4.1885, 2.9185],
}

# R's data set USArrests (McNeil 1977): murder, assault, urban share and rape in the 50 states.
ARRESTS = np.fromstring(
    """
    13.2 236 58 21.2  10 263 48 44.5  8.1 294 80 31  8.8 190 50 19.5  9 276 91 40.6
    7.9 204 78 38.7  3.3 110 77 11.1  5.9 238 72 15.8  15.4 335 80 31.9  17.4 211 60 25.8
    5.3 46 83 20.2  2.6 120 54 14.2  10.4 249 83 24  7.2 113 65 21  2.2 56 57 11.3
    6 115 66 18  9.7 109 52 16.3  15.4 249 66 22.2  2.1 83 51 7.8  11.3 300 67 27.8
    4.4 149 85 16.3  12.1 255 74 35.1  2.7 72 66 14.9  16.1 259 44 17.1  9 178 70 28.2
    6 109 53 16.4  4.3 102 62 16.5  12.2 252 81 46  2.1 57 56 9.5  7.4 159 89 18.8
    11.4 285 70 32.1  11.1 254 86 26.1  13 337 45 16.1  0.8 45 44 7.3  7.3 120 75 21.4
    6.6 151 68 20  4.9 159 67 29.3  6.3 106 72 14.9  3.4 174 87 8.3  14.4 279 48 22.5
    3.8 86 45 12.8  13.2 188 59 26.9  12.7 201 80 25.5  3.2 120 80 22.9  2.2 48 32 11.2
    8.5 156 63 20.7  4 145 73 26.2  5.7 81 39 9.3  2.6 53 66 10.8  6.8 161 60 15.6
    """,
    sep=" ",
).reshape(50, 4)

# What R 4.2.2's prcomp and its package whitening 1.4.0 make of it.
R_SPREADS = {
    False: [83.73240024640165, 14.212401849181347, 6.489426072877231, 2.482790000012727],
    True: [1.5748782743912282, 0.9948694148177643, 0.5971291155025265, 0.41644938195396003],
}
R_FIRST_AXIS = {
    False: [0.041704320628287196, 0.995221281426497, 0.04633574611971076, 0.07515550058554683],
    True: [0.5358994749381554, 0.5831836349096705, 0.27819087461943315, 0.5434320914456829],
}
R_LAST_ROW_OF_W = {
    "zca": [
        -0.01758637560611174,
        -0.008944682331553553,
        -0.017959550225083918,
        0.15122117292882833,
    ],
    "pca": [0.40072729922461353, -0.01568328277259069, 0.023428942060598614, -0.029130542509531177],
    "cholesky": [
        -0.06427327925618731,
        -0.007513642506432068,
        -0.028328374619002793,
        0.1535567534666892,
    ],
    "zca-cor": [
        -0.0491216020433681,
        -0.004278165892343253,
        -0.017015577561620723,
        0.14462878865130177,
    ],
    "pca-cor": [
        -0.3579281843648798,
        0.02142019392350069,
        -0.022209288573816214,
        -0.022823091577104885,
    ],
}
R_MAHALANOBIS = [2.3361665341124436, 15.16806376438761, 5.724074893364191, 1.4744001274151424]

FASHION = Path("/usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz")


def test_the_iris_round_trip():
    X = IRIS.copy()
    X[[34, 37]] = [4.9, 3.1, 1.5, 0.1]  # The older UCI copy.
    expected = [5.09968079, 3.50032609, 1.40048268, 0.19924426]
    assert_allclose(sphering.PCA(3).fit(X).reconstruct(X)[0], expected, atol=1e-7, rtol=0)
    assert_allclose(sphering.PCA(4).fit(X).reconstruct(X), X, rtol=1e-13)


@pytest.mark.parametrize("method", KESSY)
def test_kessys_table(method):
    # They factor the inverse covariance, which is our Cholesky on the columns in reverse.
    order = slice(None, None, -1 if method == "cholesky" else 1)
    whitener = sphering.Whitener(method).fit(IRIS[:, order])
    Z = whitener.transform(IRIS[:, order])[:, order]
    if method.startswith("pca"):
        Z = Z * np.sign(whitener.components_.diagonal())  # Their axes have a positive diagonal.
    phi, psi = (f(Z, IRIS, rowvar=False)[:4, 4:] for f in (np.cov, np.corrcoef))
    found = [
        *psi.diagonal(),
        phi.trace(),
        psi.trace(),
        (phi**2).sum(1).max(),
        (psi**2).sum(1).max(),
    ]
    assert_allclose(found, KESSY[method], atol=5.1e-5, rtol=0)


@pytest.mark.parametrize("scale", [False, True])
def test_prcomp_on_usarrests(scale):
    pca = sphering.PCA(scale=scale).fit(ARRESTS)
    assert_allclose(np.sqrt(pca.explained_variance_), R_SPREADS[scale], rtol=1e-12)
    assert_allclose(pca.components_[0], R_FIRST_AXIS[scale], rtol=1e-12)


@pytest.mark.parametrize("method", R_LAST_ROW_OF_W)
def test_rs_whitening_on_usarrests(method):
    whitener = sphering.Whitener(method).fit(ARRESTS)
    assert_allclose(whitener.whitening_[-1], R_LAST_ROW_OF_W[method], rtol=1e-10)
    assert_allclose((whitener.transform(ARRESTS[:4]) ** 2).sum(axis=1), R_MAHALANOBIS, rtol=1e-11)


def test_all_of_fashion_mnist_comes_back_bit_for_bit():
    require(FASHION.exists(), "dataset-fashion-mnist")
    images = np.frombuffer(gzip.decompress(FASHION.read_bytes()), np.uint8, offset=16)
    images = images.reshape(60_000, 28, 28)
    whitener = sphering.Whitener()
    white = whitener.fit_transform(images)
    assert (white.shape, white.dtype) == (images.shape, np.float32)
    assert sphering.whiteness(white) < 1e-3
    assert_array_equal(whitener.inverse_transform(white, dtype="uint8"), images)
