"""Model files."""

from jaxnn.storage.files import Saved, load, save

__all__ = ["Saved", "load", "save"]
