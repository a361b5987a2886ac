"""The operators. Every module here is imported, which registers those that it defines."""

import importlib
import pkgutil

from armrun.ops.base import OPERATORS, Operator

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
