"""Moments that keep only the scatter within blocks of columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sphering.core.moments import Moments
from sphering.core.partition import Partition
from sphering.core.precision import Array


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BlockMoments(Moments):
    """Moments whose `scatter` is a diagonal, with (g, b, b) `blocks` of it for each region."""

    partition: Partition
    blocks: tuple[Array, ...]

    @classmethod
    def of(cls, diagonal: Moments, partition: Partition, blocks: Sequence[Array]) -> "BlockMoments":
        """Join the moments of single columns to the blocks of the same rows."""
        return cls(**vars(diagonal), partition=partition, blocks=tuple(blocks))

    def __add__(self, other: Moments) -> "BlockMoments":
        if not isinstance(other, BlockMoments):
            return NotImplemented
        diagonal = super().__add__(other)
        gap = (other.shift - self.shift) + (other.offset - self.offset)
        pull = gap * np.sqrt(self.count * (other.count / (diagonal.count or 1)))
        blocks = []
        with np.errstate(over="ignore", invalid="ignore"):  # The fit refuses what overflowed.
            for region, *both in zip(
                self.partition.regions, self.blocks, other.blocks, strict=True
            ):
                pulls = self.partition.gather(region, pull)
                blocks.append(pulls[:, :, None] * pulls[:, None, :])
                for scatter in both:
                    blocks[-1] += scatter
        return self.of(diagonal, self.partition, blocks)
