"""Optional dependencies, imported when they are first needed."""

import importlib
from typing import Any


def import_extra(module: str, extra: str) -> Any:
    """The module, or an error that says how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {error.name}. In jaxnn's clone, run: pip install '.[{extra}]'",
            name=error.name,
        ) from error
