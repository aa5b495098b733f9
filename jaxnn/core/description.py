"""How a model prints and compares."""

import dataclasses
from typing import Any


class ComparedByValue:
    """Equal models share compiled code, so options that a subclass sets in __init__ must count."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash((type(self), frozenset(vars(self).items())))


def describe(model: Any) -> str:
    """The call that builds a dataclass, without the options that are at their defaults."""
    return f"{type(model).__name__}({', '.join(chosen_options(model).values())})"


def chosen_options(model: Any) -> dict[str, str]:
    """The text `name=value` of each field that differs from its default."""
    values = {field: getattr(model, field.name) for field in dataclasses.fields(model)}
    return {
        field.name: f"{field.name}={getattr(value, '__name__', None) or repr(value)}"
        for field, value in values.items()
        if value != field.default
    }
