"""Runs and profiles TFLite models and YAML networks on NEON, x86 SIMD and OpenCL.

The names in `__all__` and the command line are public. Everything else is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

from armrun.errors import Error as Error

if TYPE_CHECKING:
    from armrun.interpreter import Interpreter as Interpreter
    from armrun.language.model import LanguageModel as LanguageModel
    from armrun.network import Network as Network
    from armrun.network import load as load
    from armrun.profiler import Profiler as Profiler
    from armrun.profiler import scope as scope
    from armrun.workload import Operand as Operand
    from armrun.workload import Workload as Workload

__version__ = "0.2.0"

# Imported on first use, so that `armrun --help` does not wait for NumPy.
_MODULES = {
    "Interpreter": "interpreter",
    "LanguageModel": "language.model",
    "Network": "network",
    "Operand": "workload",
    "Profiler": "profiler",
    "Workload": "workload",
    "load": "network",
    "scope": "profiler",
}
__all__ = ["Error", *_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'armrun' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"armrun.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
