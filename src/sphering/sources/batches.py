"""Rows that arrive in batches."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

import numpy as np

from sphering.core import progress
from sphering.core.moments import Moments
from sphering.core.operations import Operation
from sphering.core.precision import Array
from sphering.sources.base import Partitioned, Source, Sum, apply_to_part
from sphering.sources.checks import is_from, is_tensor
from sphering.sources.rows import Rows
from sphering.sources.tally import Tally

_OWNER = "the first batch's layout"
_FIX = "To read batches again, pass Batches(function), where each call starts them afresh."


class Batches:
    """Data that arrives a batch of rows at a time, to pass wherever X is taken.

    Parameters
    ----------
    batches : iterable or function
        Each batch is an array, a tensor, a frame or a sparse matrix, with the same columns; of a
        data loader's [x] or [x, y], it is x. A list, or a function that starts the batches afresh
        at each call, can be read again, which `fit_transform` and the repair of near-collinear
        columns need. A generator is read once.

    Examples
    --------
    >>> import numpy as np, sphering
    >>> X = np.random.default_rng(0).normal(size=(1000, 3))
    >>> sphering.moments(sphering.Batches(lambda: np.array_split(X, 10))).count
    1000.0
    """

    def __init__(self, batches: Iterable[Any] | Callable[[], Iterable[Any]]) -> None:
        if not (isinstance(batches, Iterable) or callable(batches)):
            raise TypeError(
                f"Batches got {type(batches).__name__}. Pass an iterable of batches, or a function "
                "that returns one."
            )
        self._batches = batches
        self.rereadable = not isinstance(batches, Iterator)
        self._at_hand = isinstance(batches, list | tuple)

    def __iter__(self) -> Iterator[Any]:
        batches = self._batches if isinstance(self._batches, Iterable) else self._batches()
        if not isinstance(batches, Iterable):
            raise TypeError(
                f"The function in Batches returned {type(batches).__name__}. Make it return or "
                "yield the batches."
            )
        # PyTorch's own collation gives a list of fields. Otherwise the first list shows the habit.
        collation = getattr(getattr(batches, "collate_fn", None), "__name__", None)
        has_fields = True if collation == "default_collate" else None
        for batch in batches:
            if isinstance(batch, Mapping):
                raise TypeError(
                    f"A batch is a mapping with the keys {list(batch)}. Pick the one that holds "
                    "the rows: Batches(lambda: (batch[key] for batch in loader))."
                )
            if isinstance(batch, list | tuple) and batch:
                has_fields = _has_fields(batch) if has_fields is None else has_fields
                yield batch[0] if has_fields else batch
            else:
                yield batch


def _has_fields(batch: Sequence[Any]) -> bool:
    """Tell [x], [x, y] or [x, y, ...] from a list of samples, which all have one shape."""
    if is_tensor(batch[0]) and len(batch) <= 2:
        return True
    first, *others = (tuple(getattr(item, "shape", ())) for item in batch[:3])
    if len(first) < 2:
        return False
    if any(shape[1:] != first[1:] for shape in others):
        return True
    if isinstance(batch, tuple) and len(batch) <= 2:
        raise ValueError(
            f"A batch is a tuple of {len(batch)} of shape {first}: either its first item is the "
            "rows, or each item is a sample. Yield batch[0], or numpy.stack(batch)."
        )
    return False


class Stream(Partitioned):
    """`Batches` as a source. `open_batch(batch, weights)` makes a source of one batch.

    Attributes
    ----------
    axes : list
        For each batch that `apply` has returned results for, pandas's labels, or None.
    """

    n_rows = None
    read_cost = 5e-9
    same_columns = True  # Whoever clears this checks each batch in the passes that they fold.

    def __init__(
        self, batches: Batches, open_batch: Callable[..., Source], weights: Array | None
    ) -> None:
        self._batches, self._open, self._weights = batches, open_batch, weights
        self.rereadable = batches.rereadable
        self._rows_seen: int | None = None
        self.axes: list[Any] = []
        # The first batch gives the layout, and then starts the first pass.
        rest = iter(batches)
        for first in rest:
            with _blaming(0, 0):
                part = open_batch(first)
            self.layout, self.sparsity, self.device = part.layout, part.sparsity, part.device
            self._started: Iterator[Any] | None = chain([first], rest)
            return
        raise ValueError(f"There is no batch: the stream is empty, or was already read. {_FIX}")

    def fold(self, one_pass: Callable[[Source], Sum]) -> Sum:
        total: Any = None

        def add(part: Source) -> None:
            nonlocal total
            total = one_pass(part) if total is None else total + one_pass(part)

        self._collect(add)
        return total

    def moments(self, *, precise: bool, diagonal: bool = False) -> Moments:
        precise = precise or not self.rereadable
        return self.gather(Tally(self.layout, precise=precise, diagonal=diagonal))

    def gather(self, tally: Tally) -> Moments:
        """Add every batch to `tally`, and return its moments."""

        def add(part: Source) -> None:
            nonlocal tally
            tally = tally.add(part, _OWNER)

        self._collect(add)
        return tally.moments()

    def apply(self, operation: Operation, out: Any = None) -> Any:
        results, self.axes = [], []
        guard = None if out is None else self._guard(out, operation)

        def write(part: Source, place: slice, batch: Any) -> None:
            if guard:
                guard(part, place)
            result = apply_to_part(operation, part)
            if part.device is not self.device:
                result = part.device.get(result) if part.device else result
                result = self.device.put(result) if self.device else result
            if out is None:
                results.append(result)
                self.axes.append(batch.axes if is_from(batch, "pandas", "DataFrame") else None)
            elif place.stop > out.shape[0] or np.prod(out.shape[1:]) != operation.width:
                raise ValueError(
                    f"out has shape {tuple(out.shape)}. It needs a row of shape {operation.shape} "
                    "for each row of the batches."
                )
            else:
                result = self.device.get(result) if self.device and not is_tensor(out) else result
                out[place] = result.reshape(len(result), *out.shape[1:])

        with progress.Work("Writing"):
            rows = self._visit(write)
        if out is None:
            return self.device.joined(results) if self.device else _joined(results, rows)
        if rows != out.shape[0]:
            raise ValueError(f"out has {out.shape[0]} rows. Pass one with the batches' {rows}.")
        return out

    def _guard(self, out: Any, operation: Operation) -> Callable[[Source, slice], bool]:
        """Return what refuses a batch that lies under other rows of `out`.

        Found halfway, that or a bad cell would leave X half overwritten. So batches are checked in
        a pass of their own, if they are at hand or if the first lies in `out`.
        """
        if self.device and self.device.is_host and is_tensor(out):
            out = self.device.get(out)

        def guard(part: Source, place: slice) -> bool:
            return isinstance(part, Rows) and part.is_overwritten_by(out, place.start)

        def check(part: Source, place: slice, _: Any) -> None:
            if isinstance(part, Rows) and (guard(part, place) or in_place):
                part.refuse_bad_cell(gaps=operation.takes_gaps)

        if self.rereadable:
            batches = self._started or iter(self._batches)
            first = list(islice(batches, 1))
            self._started = chain(first, batches)
            in_place = any(guard(self._open(batch), slice(0, None)) for batch in first)
            if in_place or self._batches._at_hand:
                self._visit(check)
        return guard

    def _collect(self, add: Callable[[Source], None]) -> None:
        """Make one pass, in which batches on a device may be joined."""
        if self.device is None:
            self._visit(lambda part, *_: add(part))
            return
        from sphering.sources.tensors.pile import Pile

        pile = Pile(add)
        self._visit(lambda part, *_: pile.add(part))
        pile.flush()

    def _visit(self, visit: Callable[[Source, slice, Any], None]) -> int:
        """Make one pass, and return the number of rows."""
        batches, self._started = self._started or iter(self._batches), None
        rows = 0
        with progress.one_pass(self._rows_seen) as advance:
            for index, batch in enumerate(batches):
                with _blaming(index, rows):
                    part = self._open(batch)
                    if self.same_columns:
                        self.layout.check(part.layout, _OWNER)
                    if part.n_rows is None:
                        raise ValueError("A batch must know its length. Pass arrays or frames.")
                    place = slice(rows, rows + part.n_rows)
                    if self._weights is not None:
                        part = self._weighted(batch, part, place)
                    if part.n_rows:
                        visit(part, place, batch)
                rows = place.stop
                advance(place.stop - place.start)
        if self._rows_seen not in (None, rows):
            raise ValueError(
                f"The batches had {self._rows_seen} rows on the first pass and {rows} on this one: "
                f"they were already read, or they change. {_FIX}"
            )
        if not rows:
            raise ValueError("Every batch is empty. Check the step that selects their rows.")
        if self._weights is not None and self._weights.shape not in ((), (rows,)):
            raise self._weight_error(str(rows))
        self._rows_seen = rows
        return rows

    def _weighted(self, batch: Any, part: Source, place: slice) -> Source:
        """Return a batch's source with the weights of its `place`."""
        weights: Any = self._weights
        if weights.ndim and place.stop > len(weights):
            raise self._weight_error(f"at least {place.stop}")
        weights = weights[place] if weights.ndim else np.full(place.stop - place.start, weights)
        if isinstance(part, Partitioned) or not isinstance(part, Rows):
            return self._open(batch, weights)  # Such a source takes its weights as it is made.
        part.weights = weights
        return part

    def _weight_error(self, rows: str) -> ValueError:
        return ValueError(f"The batches have {rows} rows. Pass one sample_weight for each.")


def _joined(results: list[Any], rows: int) -> Array:
    """Concatenate `results`, freeing each once it is copied, so that they are not held twice."""
    joined = np.empty((rows, *results[0].shape[1:]), results[0].dtype)
    while results:
        last = results.pop()
        joined[rows - len(last) : rows] = last
        rows -= len(last)
    return joined


@contextmanager
def _blaming(index: int, first_row: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In batch {index}, which starts at row {first_row}: {error}") from None
