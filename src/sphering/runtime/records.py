"""Frozen keyword-only dataclasses that are quick to define and to make.

`dataclass` compiles four methods for each class, which for the engine's classes is a twentieth of
a small command's time. Its frozen `__init__` then takes a seventh of a small fit's.
"""

from dataclasses import MISSING, FrozenInstanceError, dataclass, fields
from typing import Any, NoReturn, TypeVar, dataclass_transform

Class = TypeVar("Class", bound=type)


@dataclass_transform(eq_default=False, kw_only_default=True, frozen_default=True)
def record(cls: Class) -> Class:
    """Do as `dataclass(frozen=True, kw_only=True, eq=False, repr=False)`, with plain defaults."""
    declared = fields(dataclass(init=False, repr=False, eq=False, kw_only=True)(cls))
    names = frozenset(each.name for each in declared)
    required = frozenset(each.name for each in declared if each.default is MISSING)

    def init(self: Any, **values: Any) -> None:
        if not required <= values.keys() <= names:
            wrong = sorted((required - values.keys()) | (values.keys() - names))
            raise TypeError(f"{cls.__name__} has missing or unknown fields: {', '.join(wrong)}")
        self.__dict__.update(values)  # A default is found on the class.

    for name, method in {"__init__": init, "__setattr__": _refuse, "__delattr__": _refuse}.items():
        setattr(cls, name, method)
    return cls


def _refuse(self: Any, name: str, *_: Any) -> NoReturn:
    raise FrozenInstanceError(f"cannot change the field {name!r}")
