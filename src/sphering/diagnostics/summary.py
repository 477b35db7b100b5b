"""How the variance is shared among the components."""

from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np

from sphering.core.precision import Array
from sphering.core.spectrum import Spectrum
from sphering.diagnostics.projection import component_name, model_of

HEADINGS = ("Component", "Variance", "Std dev", "Share", "Cumulative")

_COMPONENTS_SHOWN = 20


@dataclass(frozen=True, eq=False, repr=False)
class VarianceTable:
    """The kept components. It prints as a table, in a terminal or a notebook.

    Attributes
    ----------
    variance, std, share, cumulative : ndarray of shape (k,)
        Shares are of the total variance, the dropped part included.
    dropped : float
        The variance outside these components.
    """

    variance: Array
    std: Array
    share: Array
    cumulative: Array
    dropped: float

    @classmethod
    def of(cls, spectrum: Spectrum) -> "VarianceTable":
        """Tabulate a spectrum."""
        variances, shares = spectrum.variances.copy(), spectrum.ratios
        return cls(variances, np.sqrt(variances), shares, np.cumsum(shares), spectrum.residual)

    def lines(self, most: int = _COMPONENTS_SHOWN) -> list[tuple[tuple[str, ...], float]]:
        """Return the cells under `HEADINGS`, and the share, for each line of the table.

        There is one for each of the first `most` components, one for the other kept ones
        together, and one for what was dropped.
        """
        count = len(self.variance)
        most += count == most + 1
        parts = [
            (component_name(k), self.variance[k], self.std[k], self.share[k], self.cumulative[k])
            for k in range(min(count, most))
        ]
        if count > most:
            name, rest = f"{component_name(most)} to {count}", slice(most, None)
            totals = self.variance[rest].sum(), None, self.share[rest].sum(), self.cumulative[-1]
            parts.append((name, *totals))
        if self.dropped:
            share = self.dropped / (self.dropped + self.variance.sum())
            parts.append(("Dropped", self.dropped, None, share, 1.0))
        return [
            ((name, figure(variance), figure(std), f"{share:.2%}", f"{so_far:.2%}"), float(share))
            for name, variance, std, share, so_far in parts
        ]

    def __repr__(self) -> str:
        lines = [HEADINGS, *(cells for cells, _ in self.lines())]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join(
            "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
            for name, *cells in lines
        )

    def _repr_html_(self) -> str:
        def line(tag: str, cells: tuple[str, ...]) -> str:
            return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

        body = "".join(line("td", cells) for cells, _ in self.lines())
        return f"<table><thead>{line('th', HEADINGS)}</thead><tbody>{body}</tbody></table>"


def summary(est: Any) -> VarianceTable:
    """Return the variance, the standard deviation and the share of each kept component."""
    return VarianceTable.of(model_of(est).spectrum)


def percentage(share: float) -> str:
    """Write a share, and never round what is only nearly all, or nearly none."""
    if 0 < share < 0.001:
        return f"{share:.2%}" if share >= 0.0001 else "under 0.01%"
    return "over 99.9%" if 0.9995 <= share < 1 - 1e-12 else f"{share:.1%}"


def figure(value: float | None, digits: int = 4) -> str:
    """Write a number to so many significant digits, with no exponent at everyday sizes."""
    if not value:
        return "" if value is None else "0"
    if 10 ** (digits - 1) <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value:#.{digits}g}".rstrip(".")
