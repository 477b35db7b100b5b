"""Write reference.md from the docstrings of the public names."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import sphering
from sphering import export, plot
from sphering.estimators.base import Estimator
from sphering.estimators.spectral import SpectralEstimator

PAGE = Path(__file__).with_name("reference.md")
ESTIMATORS = [sphering.PCA, sphering.Whitener, sphering.BlockWhitener, sphering.ConvWhitener]
HEAD = """\
# Reference

<!-- `make reference` writes this page from the docstrings. Edit those instead. -->

The public names of `sphering`. There are n rows, d columns and k components.
"""


def call(name: str, thing) -> str:
    """Return the signature as a user types it, without annotations or `self`."""
    parameters = inspect.signature(thing).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return f"{name}{inspect.Signature(bare)}".replace("'", '"')


def prose(thing) -> str:
    """Return a NumPy-style docstring as Markdown. Properties are left to `described`."""
    summary, *rest = re.split(r"\n\n(\w+)\n-{3,}\n", inspect.getdoc(thing))
    parts = [summary]
    for title, body in zip(rest[::2], rest[1::2], strict=True):
        if title == "Examples":
            parts.append(f"```pycon\n{body}\n```")
        elif title == "References":
            parts += [f"{title}:", re.sub(r"^\.\. \[(\d+)\]", r"\1.", body, flags=re.M)]
        elif body == "self":
            parts.append("Returns the estimator.")
        else:
            fields = re.split(r"\n(?=\S)", body)
            if title == "Attributes":
                fields = [each for each in fields if not is_property(thing, each)]
            if fields:
                parts += [f"{title}:", "\n".join(field(each, title) for each in fields)]
    return "\n\n".join(parts)


def is_property(cls: type, text: str) -> bool:
    return isinstance(getattr(cls, re.match(r"\w+", text)[0], None), property)


def field(text: str, title: str) -> str:
    heading, _, description = text.partition("\n")
    name, _, kind = heading.partition(" : ")
    line = f"- `{name}`" + (f": *{kind}*" if kind else "")
    if title == "Returns" and not kind:  # A type with no name.
        line = f"- *{name}*"
    return f"{line}<br>\n{description}" if description else line


def entry(name: str, thing) -> str:
    signature = textwrap.fill(call(name, thing), 96, subsequent_indent="    ")
    return f"### {name}\n\n```py\n{signature}\n```\n\n{prose(thing)}"


def members(cls: type) -> list[str]:
    """Return the names that this package gives a class, but not those that scikit-learn adds."""
    ours = [base for base in reversed(cls.__mro__) if base.__module__.startswith("sphering")]
    names = dict.fromkeys(name for base in ours for name in vars(base))
    return [name for name in names if not re.fullmatch(r"_.*|set_.*_request", name)]


def described(cls: type, names: list[str], prefix: str) -> Iterator[str]:
    """Yield a table of the properties among these names, and then each method."""
    found = {name: getattr(cls, name) for name in names}
    rows = [
        f"| `{name}` | {' '.join(inspect.getdoc(member).split())} |"
        for name, member in found.items()
        if isinstance(member, property)
    ]
    if rows:
        yield "\n".join(["| Attribute | |", "|---|---|", *rows])
    for name, member in found.items():
        if callable(member):
            yield f"#### `{call(f'{prefix}.{name}', member)}`\n\n{prose(member)}"


def sections() -> Iterator[str]:
    common, spectral = members(Estimator), members(SpectralEstimator)
    yield "## Estimators"
    for cls in ESTIMATORS:
        shared = spectral if issubclass(cls, SpectralEstimator) else common
        yield entry(cls.__name__, cls)
        yield from described(cls, [n for n in members(cls) if n not in shared], cls.__name__)
    yield "## On every estimator"
    yield from described(Estimator, common, "est")
    yield "## On PCA and Whitener"
    yield from described(SpectralEstimator, [n for n in spectral if n not in common], "est")

    yield "## Functions and inputs"
    for name in sphering.__all__:
        thing = getattr(sphering, name)
        if thing is sphering.Moments:  # Its constructor is not for users.
            yield f"### {name}\n\n{prose(thing)}"
            yield from described(thing, members(thing), name)
        elif callable(thing) and thing not in ESTIMATORS:
            yield entry(name, thing)

    for module in plot, export:
        prefix = module.__name__.removeprefix("sphering.")
        yield f"## {module.__name__}\n\n{prose(module)}"
        yield from (entry(f"{prefix}.{name}", getattr(module, name)) for name in module.__all__)


def page() -> str:
    return "\n\n".join([HEAD.rstrip(), *sections()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
