"""The arguments of a fit, and their checks."""

import sys
from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from sphering.core.whitening import METHODS
from sphering.model.choosing import RULES
from sphering.solvers.request import Request

SOLVERS = ("auto", "covariance_eigh", "gram", "arpack", "randomized", "full")


class Settings(NamedTuple):
    """The arguments of `PCA` and of `Whitener`, under the same names. A PCA has no `method`."""

    method: str | None = None
    n_components: int | float | str | None = None
    whiten: bool = False
    scale: bool = False
    epsilon: float = 0.0
    relative_epsilon: float = 0.0
    shrinkage: float | str | None = None
    power: float = 1.0
    center: bool = True
    ddof: float = 1
    sample_axis: int = 0
    missing: str = "error"
    svd_solver: str = "auto"
    tol: float = 0.0
    iterated_power: int | str = "auto"
    n_oversamples: int = 10
    power_iteration_normalizer: str = "auto"
    random_state: Any = None
    copy: bool = True

    @property
    def form(self) -> str:
        """The whitening method whose formula the map follows."""
        return self.method or ("pca-cor" if self.scale else "pca")

    @property
    def exponent(self) -> float:
        """The power of the gains: 1 whitens, and 0 only rotates."""
        return float(self.power if self.method else self.whiten)

    @property
    def is_triangular(self) -> bool:
        """Whether the map is the inverse of the covariance's own Cholesky factor."""
        changed = self.epsilon or self.relative_epsilon or self.shrinkage or self.power != 1
        return self.method == "cholesky" and not changed

    def check(self) -> None:
        """Refuse an impossible argument, and say what it takes."""
        for name, value, default in zip(self._fields, self, _DEFAULTS, strict=True):
            if value is not default and not _ACCEPTED[name][0](value):
                raise ValueError(f"{name}={value!r} is not allowed. Pass {_ACCEPTED[name][1]}.")
        if self.method == "cholesky" and self.n_components is not None:
            raise ValueError(
                f"method='cholesky' has no leading components to keep, and n_components is "
                f"{self.n_components!r}. Leave it out, or pass method='pca'."
            )

    def request(self, *, triangular: bool = False) -> Request:
        """Return what these settings ask of a solver."""
        form, wanted = self.form, self.n_components
        standardise = form.endswith("-cor")
        # Shrinking the correlation leaves its axes alone, but turns those of the covariance.
        turned = form == "cholesky" or (bool(self.shrinkage) and not standardise)
        partial = not (self.shrinkage or wanted is None or isinstance(wanted, str))
        counted = partial and _is_whole(wanted)
        return Request(
            bool(self.center),
            self.ddof,
            standardise,
            int(wanted) if counted else None,  # type: ignore[arg-type]
            float(wanted) if partial and not counted else None,  # type: ignore[arg-type]
            turned or (wanted is None and form.startswith("zca")),
            not turned,
            self.tol if self.svd_solver == "arpack" else None,
            None if isinstance(self.iterated_power, str) else self.iterated_power,
            self.n_oversamples,
            self.random_state,
            None,
            triangular,
        )


_DEFAULTS = Settings()

Accepted = tuple[Callable[[Any], bool], str]


def _is_whole(value: Any) -> bool:
    return isinstance(value, int | Integral) and not isinstance(value, bool)


def _within(value: Any, most: float = sys.float_info.max) -> bool:
    is_number = isinstance(value, int | float | Integral) and not isinstance(value, bool)
    return is_number and 0 <= value <= most


def _is_word(value: Any, *words: str) -> bool:
    return isinstance(value, str) and value in words


def _one_of(*words: str) -> Accepted:
    return lambda value: _is_word(value, *words), "one of " + ", ".join(map(repr, words))


def _is_component_count(value: Any) -> bool:
    return _is_word(value, *RULES) or (_within(value) and (_is_whole(value) or 0 < value < 1))


def _is_seed(value: Any) -> bool:
    if _is_whole(value):
        return value >= 0
    return isinstance(value, np.random.RandomState | np.random.Generator)


_FLAG: Accepted = (lambda value: isinstance(value, bool | np.bool_), "True or False")
_SIZE: Accepted = (_within, "a finite number that is 0 or more")
_ACCEPTED: dict[str, Accepted] = {
    "method": _one_of(*METHODS),
    "n_components": (
        _is_component_count,
        "a whole number, a fraction of the variance between 0 and 1, None for all, or "
        + _one_of(*RULES)[1],
    ),
    "whiten": _FLAG,
    "scale": _FLAG,
    "epsilon": _SIZE,
    "relative_epsilon": _SIZE,
    "shrinkage": (lambda x: _is_word(x, "oas") or _within(x, 1), "a number from 0 to 1, or 'oas'"),
    "power": (lambda x: _within(x, 2), "a number from 0 to 2; 1 whitens and 0 only rotates"),
    "center": _FLAG,
    "ddof": _SIZE,
    "sample_axis": (
        lambda x: _is_whole(x) and x in (0, 1),
        "0 if the samples are rows, or 1 if they are columns",
    ),
    "missing": _one_of("error", "drop", "impute"),
    "svd_solver": _one_of(*SOLVERS),
    "tol": _SIZE,
    "iterated_power": (
        lambda x: _is_word(x, "auto") or (_is_whole(x) and x >= 0),
        "a whole number that is 0 or more, or 'auto'",
    ),
    "n_oversamples": (lambda x: _is_whole(x) and x >= 1, "a whole number that is 1 or more"),
    "power_iteration_normalizer": _one_of("auto", "QR", "LU", "none"),
    "random_state": (_is_seed, "a seed that is 0 or more, a NumPy generator, or None"),
    "copy": _FLAG,
}
