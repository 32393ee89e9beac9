"""Installed packages that extend graphq."""

import importlib
import warnings
from functools import cache
from importlib.metadata import entry_points

ENTRY_POINT_GROUP = "graphq.passes"


@cache
def import_plugins() -> None:
    """Import each plug-in's module, which declares its operators, layers, schemes and targets."""
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            importlib.import_module(entry.module)
        except Exception as error:  # one broken plug-in must not take the others with it
            warnings.warn(f"any operators of the plug-in {entry.name} are unknown: {error}", stacklevel=1)
