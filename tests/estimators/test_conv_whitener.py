import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from scipy import ndimage

from sphering import Batches, ConvWhitener, Whitener
from tests.data import assert_restored, assert_white
from tests.images import neighbour_correlation, photographs, smooth


def patches(X, height, width):
    """Return every patch of the mirrored pictures and of their flips, with the channels first."""
    flips = np.concatenate([X, X[:, ::-1], X[:, :, ::-1], X[:, ::-1, ::-1]])
    padded = np.pad(flips, [(0, 0), (height // 2,) * 2, (width // 2,) * 2, (0, 0)], "symmetric")
    return sliding_window_view(padded, (height, width), (1, 2)).reshape(flips[..., 0].size, -1)


@pytest.mark.parametrize(
    "settings", [{}, {"epsilon": 1, "power": 0.5}, {"shrinkage": 0.3}, {"center": False}], ids=str
)
def test_the_kernel_is_the_middle_of_the_zca_of_all_patches(settings):
    X = smooth(4, 9, 12, 2) + np.arange(4)[:, None, None, None]
    whitener = ConvWhitener((3, 5), ddof=0, **settings).fit(X)
    plain = Whitener(ddof=0, **settings).fit(patches(X, 3, 5))
    assert_allclose(whitener.explained_variance_, plain.explained_variance_, rtol=1e-9)
    middle = plain.whitening_[7::15].reshape(2, 2, 3, 5)
    assert_allclose(whitener.kernel_, (middle + middle.swapaxes(0, 1)) / 2, atol=1e-10)


@pytest.mark.parametrize("size", [(13, 10), (2, 1)])
@pytest.mark.parametrize("kept", [0, 2**22])
def test_it_is_a_convolution_up_to_the_edges(size, kept, tune):
    tune(cache_cells=kept // 64 or 1)
    whitener = ConvWhitener(5).fit(smooth(5, 16, 16, 3))
    X = smooth(2, *size, 3, seed=1)
    padded = np.pad(X - whitener.mean_, [(0, 0), (2, 2), (2, 2), (0, 0)], "symmetric")
    expected = np.einsum(
        "nyxiab,oiab->nyxo", sliding_window_view(padded, (5, 5), (1, 2)), whitener.kernel_
    )
    assert_allclose(whitener.transform(X), expected, atol=1e-12)
    assert_restored(whitener.inverse_transform(expected), X, spread=1)


@pytest.mark.parametrize("index", range(6))
def test_neighbouring_pixels_hardly_correlate(index):
    photo = photographs()[index]
    Z = ConvWhitener(7).fit_transform(photo[None])[0]
    assert neighbour_correlation(photo) > 0.9
    assert neighbour_correlation(Z) < 0.03
    # An even filter cannot tell one diagonal from the other, so a slanted grain stays a little.
    assert neighbour_correlation(Z, diagonal=True) < 0.2
    assert_allclose(np.cov(Z.reshape(-1, 3).T), np.eye(3), atol=0.02)


def waves():
    y, x = np.mgrid[:40, :40]
    return np.cos(0.7 * y)[None] * np.cos(1.9 * x) + 1e-3 * smooth(1, 40, 40)


@pytest.mark.parametrize(
    "make",
    [
        lambda: ndimage.gaussian_filter(smooth(3, 40, 40), (0, 1, 1)),
        lambda: ndimage.gaussian_filter(smooth(3, 40, 40), (0, 4, 4)),
        lambda: smooth(3, 10, 10).repeat(4, axis=1).repeat(4, axis=2),
        lambda: smooth(3, 40, 1).repeat(40, axis=2),
        waves,
    ],
    ids=["blurred", "very blurred", "enlarged", "stripes", "waves"],
)
def test_no_frequency_is_lost_or_blown_up(make):
    X = make()
    whitener = ConvWhitener(7).fit(X)
    response = whitener.model_.sized(
        whitener.model_.layout._replace(shape=(997, 1009))
    ).map.response()
    assert response.min() > 1e-5 * response.max()
    assert 0.1 < whitener.transform(X).std() < 10
    new = smooth(1, 33, 50)
    assert_restored(whitener.inverse_transform(whitener.transform(new)), new, spread=1)


def test_channels_in_any_units_and_doubled_ones():
    X = smooth(4, 20, 20, 3) * [1e9, 1, 1e-4]
    whitener = ConvWhitener(3).fit(X)
    Z = whitener.transform(X)
    assert_allclose(np.cov(Z.reshape(-1, 3).T), np.eye(3), atol=0.02)
    assert_restored(whitener.inverse_transform(Z), X)

    grey = photographs()[0][None, :90, :90, [0, 0, 0]]
    whitener = ConvWhitener(5).fit(grey)
    assert whitener.rank_ == 25
    change = whitener.transform(grey + np.array([1.0, -1, 0])) - whitener.transform(grey)
    assert np.abs(change).max() < 2 / grey.std()


def test_a_kernel_of_one_whitens_the_colours():
    X = smooth(3, 9, 9, 4)
    assert_white(ConvWhitener(1).fit_transform(X).reshape(-1, 4), 4)


@pytest.mark.parametrize(
    ("shape", "size"), [((20, 300), 5), ((5, 300, 2), (5,)), ((3, 12, 12, 12), (3, 3, 3))]
)
def test_signals_and_volumes(shape, size):
    X = smooth(*shape)
    whitener = ConvWhitener(size).fit(Batches([X[:2], X[2:]]))
    Z = whitener.transform(X)
    assert abs(np.corrcoef(Z[:, 1:].ravel(), Z[:, :-1].ravel())[0, 1]) < 0.1
    assert_restored(whitener.inverse_transform(Z), X, spread=1)


@pytest.mark.parametrize("size", [4, 0, (3, 2), [[0, 1]], None])
def test_a_kernel_needs_a_middle(size):
    with pytest.raises(ValueError, match=r"kernel_size=.* Pass an odd number"):
        ConvWhitener(size).fit(smooth(3, 8, 8))
