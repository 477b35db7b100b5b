"""Rules for how many components to keep. Each takes a spectrum with all of its variances."""

import math
from collections.abc import Callable

import numpy as np

from sphering.core.spectrum import Spectrum
from sphering.core.units import TooFewRowsError


def mle(spectrum: Spectrum) -> int:
    """Return the k of greatest evidence under probabilistic PCA (Minka, 2000), at least 1."""
    units, width = spectrum.units, spectrum.axes.shape[1]
    if units.rows < width:
        raise TooFewRowsError(
            f"n_components='mle' is only supported if n_samples >= n_features, and X has "
            f"{units.rows} samples of {width} features. Pass a count or a fraction."
        )
    if spectrum.rank < width or width == 1:
        return max(1, spectrum.rank)  # A model with no noise left to explain has infinite evidence.
    values, n = spectrum.variances / spectrum.variances[0], units.weight

    def log_gaps(high: np.ndarray, low: np.ndarray | float) -> float:
        """Sum log((high − low) / high). A tie leaves its angle as wide as the prior, not wider."""
        gaps = 1 - low / high
        return float(np.log(np.where(gaps > units.layout.grain.tolerance, gaps, widest)).sum())

    widest = math.sqrt(width / n)
    logs, tails = np.log(values), np.cumsum(values[::-1])[::-1]
    evidence, prior, pairs = [], 0.0, 0.0
    for k in range(1, width):
        kept, last, dropped = values[:k], values[k - 1 : k], width - k
        noise, angles = tails[k] / dropped, width * k - k * (k + 1) / 2
        prior += (
            math.lgamma((dropped + 1) / 2) - (dropped + 1) / 2 * math.log(math.pi) - math.log(2)
        )
        # The Hessian's determinant is the product of n (λᵢ − λⱼ)(1/λ̂ⱼ − 1/λᵢ) over i ≤ k, j > i,
        # where λ̂ⱼ is λⱼ if that is kept and the noise if not.
        pairs += log_gaps(last, values[k:]) + dropped * logs[k - 1]
        pairs += log_gaps(kept[:-1], last[0]) - (k - 1) * logs[k - 1]
        hessian = pairs + dropped * (log_gaps(kept, noise) - k * math.log(noise))
        likelihood = -n * (logs[:k].sum() + dropped * math.log(noise))
        volume = (angles + k) * math.log(2 * math.pi / n) - hessian
        evidence.append(prior + (likelihood + volume) / 2)
    return int(np.argmax(evidence)) + 1


RULES: dict[str, Callable[[Spectrum], int]] = {"mle": mle}
