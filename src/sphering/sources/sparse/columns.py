"""Wide sparse data: the Gram matrix and the axes, from the entries."""

from collections.abc import Iterator
from functools import reduce
from operator import iadd

import numpy as np

from sphering.core import progress, threads
from sphering.core.precision import DOUBLE, Array, DType
from sphering.sources.columns import Columns
from sphering.sources.sharing import OWN_SUMS_WIDTH
from sphering.sources.sparse.products import lower_square, mirrored, thin
from sphering.sources.sparse.rows import SparseRows
from sphering.sources.sparse.storage import BLOCK_ENTRIES, Entries


class SparseColumns(Columns):
    """Only full columns are centred: the reflection takes the mean out of the others anyway."""

    source: SparseRows

    def _raw_gram(self, dtype: DType) -> Array:
        rows = self.units.rows

        def work(bands: Iterator[slice]) -> Array:
            total = np.zeros((rows, rows))
            for band in bands:
                light, full = self._split(band)
                total += lower_square(light, self.source.kernels)
                for _, block in full:
                    total += block @ block.T
            return total

        most = self.source.most_scans if rows <= OWN_SUMS_WIDTH else 1
        return mirrored(reduce(iadd, progress.share(work, self._bands(), most)))

    def _raw_combine(self, inflated: Array, out: Array) -> None:
        if not len(out):
            return
        mixes = thin(inflated.T, DOUBLE, self.source.kernels)

        def work(bands: Iterator[slice]) -> None:
            for band in bands:
                light, full = self._split(band)
                part = out[:, band]
                for place in threads.spans(light.shape[0], max(1, BLOCK_ENTRIES // 8 // len(out))):
                    part[:, place] = mixes.times(light.rows(place)).T
                for columns, block in full:
                    out[:, columns] = inflated @ block

        progress.share(work, self._bands(), self.source.most_scans)

    def _bands(self) -> list[slice]:
        width = self.source.layout.width
        wanted = width * BLOCK_ENTRIES // 2 // max(1, len(self.source.entries.values))
        return threads.even_spans(width, max(self.source.band, min(wanted, width - 1)))

    def _split(self, band: slice) -> tuple[Entries, Iterator[tuple[Array, Array]]]:
        """Return a band's light columns as the rows of CSR, and its full ones in dense blocks."""
        entries, units = self.source.entries.T.rows(band).tidy(), self.units
        counts = np.diff(entries.first)
        is_full = counts > self.source.full_share * entries.shape[1]
        is_full |= np.abs(units.centre[band]) * units.live[band] > units.spread[band]
        full, matrix = np.flatnonzero(is_full), entries.scipy()
        step = max(units.rows, BLOCK_ENTRIES // units.rows)
        groups = (full[group] for group in threads.spans(len(full), step))
        blocks = (
            (band.start + each, self._raw(band.start + each, matrix[each].toarray().T, DOUBLE))
            for each in groups
        )

        kept, counts = (~is_full).repeat(counts), counts * ~is_full
        values = entries.values[kept] * self._factors[band].repeat(counts)
        starts = np.concatenate([[0], counts.cumsum()])
        light = Entries("csr", entries.shape, values, starts, entries.second[kept]).astype(DOUBLE)
        if self._roots is not None:
            light = Entries.of(light.scipy()[:, self._kept])
            light = light._replace(values=light.values * self._roots[light.second, 0])
        return light, blocks
