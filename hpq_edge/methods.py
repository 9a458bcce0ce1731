"""Finds methods by name. A method is one file in its kind's folder under `learn`, which defines `METHOD`."""

import importlib
import pkgutil
from pathlib import Path
from typing import Any, Literal

Kind = Literal["objectives", "quantizers", "selections", "strategies"]


def names(kind: Kind) -> list[str]:
    """Return the names of the methods of that kind. It imports none, so that settings are checked without torch."""
    folder = Path(__file__).parent / "learn" / kind
    return [module.name for module in pkgutil.iter_modules([str(folder)]) if module.name != "base"]


def load(kind: Kind, name: str) -> Any:
    """Return the method: a class, or for a selection a function."""
    return importlib.import_module(f"hpq_edge.learn.{kind}.{name}").METHOD
