"""Folders of images, and of their scores, read a batch at a time."""

import io
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from tokenize import TokenError
from typing import TypeVar

import numpy as np

from sphering.core import threads
from sphering.core.precision import Array
from sphering.files import images
from sphering.files.images import COLOURS, ImageError, ImageHeader

Item = TypeVar("Item")
Result = TypeVar("Result")

# About 110 images of 224 × 224 × 3.
BATCH_CELLS = 2**24

# Beside the scores, this file gives the number of channels that each image had.
CHANNELS_FILE = "channels.json"


@dataclass(frozen=True)
class Folder:
    """The images in a folder and those below it, and the names of the files that are not."""

    path: Path
    headers: list[ImageHeader]
    skipped: list[str]

    @property
    def channels(self) -> int:
        """The fewest channels that hold every image."""
        counts = {header.channels for header in self.headers}
        return (3 if max(counts) > 2 else 1) + any(count % 2 == 0 for count in counts)

    def name(self, header: ImageHeader) -> str:
        """Return an image's path within the folder."""
        return header.path.relative_to(self.path).as_posix()

    def require(self, channels: int, dtype: str) -> None:
        """Refuse an image that cannot be given a model's channels and type without loss."""
        for path, _, own, kind in self.headers:
            if kind != dtype or (own > 2 >= channels) or own % 2 < channels % 2:
                raise ImageError(
                    f"{path} is {COLOURS[own]} {kind}, and the model takes {COLOURS[channels]} "
                    f"{dtype}. Convert it, or move it out of the folder."
                )

    def batches(self, channels: int) -> Iterator[tuple[list[ImageHeader], Array]]:
        """Yield runs of images of one size, with their stack. Grey ones get no channel axis."""

        def load(header: ImageHeader) -> Array:
            values = images.with_channels(images.read(header), channels)
            return values[..., 0] if channels == 1 else values

        return _stacks(self.headers, [each.pixels * channels for each in self.headers], load)


def open_images(path: Path) -> Folder:
    """Find the images, and check each one's header."""
    files, skipped = _listed(path, images.SUFFIXES)
    if not files:
        raise ImageError(f"{path} has no PNG, JPEG or TIFF files. Pass a folder of images.")
    return Folder(path, [images.read_header(file) for file in files], skipped)


def write_scores(path: Path, scores: Array) -> None:
    """Save one image's scores. Writing to a file itself, NumPy would not say why it failed."""
    packed = io.BytesIO()
    np.save(packed, scores)
    path.write_bytes(packed.getvalue())


def write_channels(folder: Folder, target: Path) -> None:
    """Note each image's own channels, which its scores do not show."""
    counts = {folder.name(header): header.channels for header in folder.headers}
    (target / CHANNELS_FILE).write_text(json.dumps(counts, indent=0))


def read_channels(path: Path) -> dict[str, int]:
    """Return what `write_channels` noted; nothing if these scores were made another way."""
    file = path / CHANNELS_FILE
    try:
        counts = json.loads(file.read_bytes()) if file.exists() else {}
    except (ValueError, RecursionError):
        counts = None
    if not (
        isinstance(counts, dict) and all(type(c) is int and c in COLOURS for c in counts.values())
    ):
        raise ImageError(f"{file} is damaged. Without it, all images get the model's channels.")
    return counts


def find_scores(path: Path) -> list[Path]:
    """Return the `.npy` files in a folder and those below it."""
    files, _ = _listed(path, (".npy",))
    if not files:
        raise ImageError(f"{path} has no .npy files. Pass the folder that whiten wrote.")
    return files


def score_batches(files: Sequence[Path]) -> Iterator[tuple[list[Path], Array]]:
    """Yield runs of score files of one shape, with their stack."""
    return _stacks(files, [_mapped(file).size for file in files], _read_scores)


def restored_names(names: Sequence[str]) -> list[str]:
    """Name the image of each score file. JPEG would change its pixels, so that becomes PNG."""
    stems = [name[: -len(".npy")] for name in names]
    taken, restored = {stem.casefold() for stem in stems}, []
    for stem in stems:
        name, suffix = stem, Path(stem).suffix.lower()
        if suffix not in images.LOSSLESS_SUFFIXES:
            name = (stem[: -len(suffix)] if suffix in images.SUFFIXES else stem) + ".png"
            fuller = stem
            while name.casefold() in taken:
                name = fuller = fuller + ".png"
            taken.add(name.casefold())
        restored.append(name)
    return restored


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return the function's result for each item. Codecs let other threads run."""
    runs = threads.share(lambda run: [function(item) for item in run], list(items))
    return [result for run in runs for result in run]


def _listed(path: Path, suffixes: tuple[str, ...]) -> tuple[list[Path], list[str]]:
    """Return the files with these suffixes, in order, and the others' names. None is hidden."""
    files: list[Path] = []
    skipped: list[str] = []
    for entry in sorted(each for each in path.iterdir() if not each.name.startswith(".")):
        if entry.is_dir() and not entry.is_symlink():
            inner, others = _listed(entry, suffixes)
            files += inner
            skipped += [f"{entry.name}{os.sep}{name}" for name in others]
        elif entry.suffix.lower() in suffixes and (entry.is_file() or not entry.exists()):
            files.append(entry)
        else:
            skipped.append(entry.name)
    return files, skipped


def _stacks(
    items: Sequence[Item], cells: Sequence[int], load: Callable[[Item], Array]
) -> Iterator[tuple[list[Item], Array]]:
    start = 0
    while start < len(items):
        stop, total = start + 1, cells[start]
        while stop < len(items) and (total := total + cells[stop]) <= BATCH_CELLS:
            stop += 1
        loaded = zip(items[start:stop], in_threads(load, items[start:stop]), strict=True)
        for _, run in groupby(loaded, lambda pair: pair[1].shape):
            names, arrays = zip(*run, strict=True)
            yield list(names), np.stack(arrays)
        start = stop


def _mapped(file: Path) -> Array:
    """Open scores without reading them, which also checks the size that the header claims."""
    try:
        with np.errstate(over="raise"):
            scores = np.lib.format.open_memmap(file, "r")
    except (ValueError, ArithmeticError, SyntaxError, TokenError) as error:
        raise ImageError(f"{file} is damaged ({error}). Write it again.") from None
    if scores.dtype.kind != "f" or not scores.size:
        raise ImageError(f"{file} holds no scores. Move it out of the folder.")
    if scores.size > len(COLOURS) * images.MOST_PIXELS:
        raise images.too_large(file)
    return scores


def _read_scores(file: Path) -> Array:
    scores = np.array(_mapped(file))
    if not np.isfinite(scores).all():
        raise ImageError(f"{file} has scores that are NaN or infinite. Correct them.")
    return scores
