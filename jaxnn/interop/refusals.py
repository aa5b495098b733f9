"""Refusing, by name, what the other side cannot represent."""

from collections.abc import Collection, Mapping
from typing import Any

from jaxnn.core.description import chosen_options


def check_exportable(layer: Any, library: str, allowed: Mapping[Any, Collection[str]]) -> None:
    """Require one of these exact types, with only its listed options away from their defaults."""
    if type(layer) not in allowed:
        raise TypeError(f"{library} has no counterpart of a {type(layer).__name__} here.")
    for name, option in chosen_options(layer).items():
        if name not in allowed[type(layer)]:
            raise ValueError(f"{library} cannot represent {option} of {layer}.")
