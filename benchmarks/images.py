"""Whitening pictures. The data is crops of the photographs in scikit-learn and scikit-image."""

import numpy as np
import psutil

import sphering
from benchmarks.harness import Contest, case, duration, peak_memory, seconds
from tests.images import crops

MOST_BYTES = 3e9


def full_size(name, estimator):
    """Print the times and the whole process's peak memory, and restore unseen pictures."""
    X, unseen = crops(1000, 224, 224, slice(4)), crops(20, 224, 224, slice(4, None))
    before, times = psutil.Process().memory_info().rss, []

    def run():
        times.append(seconds(lambda: estimator.fit(X)))
        times.append(seconds(lambda: estimator.transform(X)))

    peak = before + peak_memory(run)[1]
    back = estimator.inverse_transform(estimator.transform(unseen), dtype="uint8")
    exact = np.array_equal(back, unseen)
    print(
        f"{name:<14}{estimator!r:<44}fit {duration(times[0])}, transform {duration(times[1])}, "
        f"peak {peak / 1e9:.2f} GB, unseen pictures {'come back' if exact else 'DIFFER'}"
        f"{'  MISSED' * (peak > MOST_BYTES or not exact)}"
    )


for name, make in {
    "factored": lambda: sphering.Whitener(),
    "tiles": lambda: sphering.BlockWhitener(8),
    "shared": lambda: sphering.BlockWhitener(8, shared=True),
    "filter": lambda: sphering.ConvWhitener(7),
}.items():
    case(name, f"{name}: whiten 1,000 × 224 × 224 × 3 uint8", group="images")(
        lambda name=name, make=make: full_size(name, make())
    )


@case("thumbnails", "ZCA of 2,000 × 32 × 32 × 3 float32 (kornia)", 3, group="images")
def thumbnails():
    import kornia
    import torch

    X = crops(2000, 32, 32).astype(np.float32) / 255
    tensor, rank = torch.from_numpy(X), sphering.Whitener().fit(X).rank_
    return Contest(
        lambda: sphering.Whitener().fit_transform(X),
        lambda: kornia.enhance.ZCAWhitening()(tensor, include_fit=True),
        lambda Z: sphering.whiteness(np.asarray(Z), rank),
    )
