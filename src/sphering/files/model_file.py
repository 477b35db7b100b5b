"""Model files: an `.npz` of plain arrays and one JSON header. The manual gives the format."""

import json
import math
import os
import zipfile
from collections.abc import Callable
from dataclasses import fields
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from sphering.core.imputer import Imputer
from sphering.core.layout import Grain, Layout
from sphering.core.maps import DenseMap, LowRankMap, Map
from sphering.core.moments import Moments
from sphering.core.precision import Array
from sphering.core.spectrum import Spectrum
from sphering.core.units import Units
from sphering.files.archive import Archive
from sphering.files.atomic import replacing
from sphering.model import Model, Plan, Settings

FORMAT = "sphering"
VERSION = 1

Header: TypeAlias = dict[str, Any]
Built = TypeVar("Built")

# What a header that is not as it was written can lead to. JSON nested too deeply is the last.
_DAMAGE = (zipfile.BadZipFile, LookupError, TypeError, ValueError, ArithmeticError, RecursionError)

# The shape of each array, in terms of d features, k components, m outputs and r axes to impute by.
_UNITS = {"centre": "d", "remainder": "d", "spread": "d", "live": "d", "noise": "d"}
_SPECTRUM = {"variances": "k", "axes": "kd", "stand_ins": "k"}
_MOMENTS = {"shift": "d", "offset": "d", "scatter": "dd"}
_IMPUTER = {"centre": "d", "scale": "d", "factors": "rd"}
_MAPS: dict[str, tuple[type[Map], dict[str, str]]] = {
    "dense": (DenseMap, {"whitening": "md", "coloring": "dm"}),
    "low_rank": (LowRankMap, {"scale": "d", "gains": "k"}),
}


class Saved(NamedTuple):
    """A model, and the notes that were saved with it."""

    model: Model
    notes: dict[str, Any]


def save(model: Model, path: str | os.PathLike[str], notes: dict[str, Any] | None = None) -> None:
    """Write `model` to exactly `path`, with any JSON `notes`."""
    write(*contents(model), path, notes)


def description(settings: Settings, layout: Layout, plan: Plan) -> tuple[Header, dict[str, Array]]:
    """Return the part of the header, and the array, that every kind of model has."""
    given = settings._asdict()
    if not isinstance(given["random_state"], int | np.integer):
        given["random_state"] = None
    header = {
        "format": FORMAT,
        "version": VERSION,
        "settings": given,
        "sample_shape": layout.shape,
        "feature_names": layout.names,
        "dtype": layout.dtype.name,
        "tolerance": layout.grain.tolerance,
        "plan": plan._asdict(),
    }
    grain = [np.broadcast_to(each, layout.width) for each in layout.grain[:2]]
    return header, {"grain": np.array(grain)}


def contents(model: Model) -> tuple[Header, dict[str, Array]]:
    """Return the header and the arrays of a model with one spectrum."""
    spectrum, units = model.spectrum, model.spectrum.units
    header, arrays = description(model.settings, model.layout, model.plan)
    arrays |= {name: getattr(units, name) for name in _UNITS}
    arrays |= {name: getattr(spectrum, name) for name in _SPECTRUM}
    arrays |= {f"map_{name}": getattr(model.map, name) for name in _MAPS[model.map.kind][1]}
    if (every := model.all_variances) is not None:
        arrays["dropped"] = every[len(spectrum.variances) :]
    if model.imputer is not None:
        arrays |= {f"imputer_{name}": getattr(model.imputer, name) for name in _IMPUTER}
    header |= {
        "count": units.weight,
        "rows": units.rows,
        "divisor": units.divisor,
        "components": len(spectrum.variances),
        "residual": spectrum.residual,
        "imputer_rank": None if model.imputer is None else len(model.imputer.factors),
        "has_dropped": "dropped" in arrays,
        "shrinkage": model.shrinkage,
        "map": {"kind": model.map.kind, **_scalars(model.map)},
        "roundoff": None,
    }
    # Moments can be far larger than the rest, so only a fit that was made from them keeps them.
    if model.from_moments and model.moments is not None:
        arrays |= {f"moments_{name}": getattr(model.moments, name) for name in _MOMENTS}
        header["roundoff"] = model.moments.roundoff
    return header, arrays


def write(
    header: Header, arrays: dict[str, Any], path: str | os.PathLike[str], notes: Header | None
) -> None:
    """Write a model's contents to exactly `path`."""
    header = header | {"notes": notes or {}}
    text = json.dumps(header, default=lambda value: value.item(), allow_nan=False)
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, header=np.array(text.encode()), **arrays)


def load(path: str | os.PathLike[str]) -> Saved:
    """Read a model file. One that is damaged, foreign or newer gets a ValueError."""
    model, notes = read(path, lambda *file: None if "window" in file[0] else model_in(*file))
    if model is None:
        raise ValueError(
            f"{os.fspath(path)} holds a BlockWhitener or a ConvWhitener. The commands apply "
            "those only to a folder of pictures. For other data, open it with sphering.load."
        )
    return Saved(model, notes)


def read(
    path: str | os.PathLike[str], build: Callable[[Header, Archive], Built]
) -> tuple[Built, dict[str, Any]]:
    """Return what `build` makes of a file, and the notes. Its errors mean that it is damaged."""
    with open(path, "rb") as file:  # noqa: PTH123
        try:
            archive = Archive(file)
            header = json.loads(archive.text("header"))
            if header["format"] != FORMAT:
                raise KeyError("format")
            if header["version"] <= VERSION:
                return build(header, archive), dict(header["notes"])
        except _DAMAGE as error:
            raise ValueError(
                f"{os.fspath(path)} is not a sphering model, or is damaged ({error}). Pass a file "
                "written by save or --model."
            ) from None
    raise ValueError(
        f"{os.fspath(path)} has format version {header['version']}, and this release reads up to "
        f"{VERSION}. Upgrade sphering."
    )


def _scalars(map: Map) -> dict[str, Any]:
    arrays = map.arrays()
    return {
        field.name: getattr(map, field.name) for field in fields(map) if field.name not in arrays
    }


def described(header: Header, archive: Archive) -> tuple[Settings, Layout, Plan]:
    """Read what `description` wrote."""
    settings = Settings(**header["settings"])
    settings.check()
    shape = tuple(map(whole_in, header["sample_shape"]))
    width, dtype = math.prod(shape), np.dtype(np.sctypeDict[header["dtype"]])
    eps, tiny = archive.array("grain", (2, width))
    if not (shape and width and dtype.kind in "biuf"):
        raise ValueError("its header describes no data")
    grain = Grain(eps, tiny, size_in(header["tolerance"]))
    plan = header["plan"]
    plan = Plan(
        str(plan["solver"]), str(plan["reason"]), whole_in(plan["passes"]), whole_in(plan["memory"])
    )
    return settings, Layout(shape, dtype, grain, names_in(header["feature_names"], width)), plan


def names_in(names: Any, width: int) -> tuple[str, ...] | None:
    """Check a header's names for this many columns."""
    if names is not None and not (len(names) == width and {*map(type, names)} == {str}):
        raise ValueError("its names do not match its columns")
    return None if names is None else tuple(names)


def model_in(header: Header, archive: Archive) -> Model:
    """Read what `contents` wrote."""
    settings, layout, plan = described(header, archive)
    width, count = layout.width, whole_in(header["components"])
    keeps_shape = not settings.form.startswith("pca")
    sizes = {"d": width, "k": count, "m": width if keeps_shape else count}

    def read(shapes: dict[str, str], prefix: str = "") -> dict[str, Any]:
        return {
            name: archive.array(prefix + name, tuple(sizes[letter] for letter in letters))
            for name, letters in shapes.items()
        }

    if count > width:
        raise ValueError("it has more components than columns")
    totals = size_in(header["count"]), whole_in(header["rows"])
    columns, found = read(_UNITS), read(_SPECTRUM)
    columns["live"] = columns["live"].astype(bool)
    units = Units(
        *totals,
        size_in(header["divisor"]),
        **columns,
        standardised=settings.form.endswith("-cor"),
        layout=layout,
    )
    rank = int(np.count_nonzero(found["variances"]))
    found["dropped"] = archive.array("dropped", (width - count,)) if header["has_dropped"] else None
    spectrum = Spectrum(**found, residual=size_in(header["residual"]), rank=rank, units=units)
    moments = None
    if header["roundoff"] is not None:
        stored = read(_MOMENTS, "moments_")
        moments = Moments(*totals, **stored, layout=layout, roundoff=size_in(header["roundoff"]))

    kind, shapes = _MAPS[header["map"]["kind"]]
    values: dict[str, Any] = {
        name: size_in(value) for name, value in header["map"].items() if name != "kind"
    }
    values |= read(shapes, "map_") | {"keeps_shape": keeps_shape}
    values |= {"axes": spectrum.axes} if kind is LowRankMap else {}
    positive = [units.spread, spectrum.stand_ins, values.get("gains", units.spread)]
    if not all((each > 0).all() for each in positive) or (spectrum.variances < 0).any():
        raise ValueError("it has a spread or a gain that is not positive")
    stored_map = kind(units.centre, units.remainder, units.spread, **values)
    shrinkage = size_in(header["shrinkage"])
    imputer = None
    if settings.missing == "impute":
        sizes["r"] = whole_in(header["imputer_rank"])
        imputer = Imputer(**read(_IMPUTER, "imputer_"))
        if not (imputer.scale > 0).all():
            raise ValueError("it has a scale that is not positive")
    from_moments = moments is not None
    return Model(settings, spectrum, plan, shrinkage, moments, from_moments, stored_map, imputer)


def size_in(value: Any) -> float:
    """Check a header's number that cannot be negative."""
    if not 0 <= value < math.inf:
        raise ValueError(f"its header has the size {value}")
    return float(value)


def whole_in(value: Any) -> int:
    """Check a header's count."""
    if type(value) is not int or value < 0:
        raise ValueError(f"its header has the count {value!r}")
    return value
