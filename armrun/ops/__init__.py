"""The operators. Every module here is imported, which registers those that it defines."""

import importlib
import pkgutil

from armrun.ops.base import OPERATORS, Operator

__all__ = ["OPERATORS", "Operator"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
