"""Load time, first-run time and peak memory, measured in a process that has done nothing else."""

import dataclasses
import os
import pickle
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from armrun import formats
from armrun.backends import PEERS, backend_class
from armrun.backends.base import Options
from armrun.errors import Error
from armrun.graph import Array, Graph, Layer, Model, Tensor
from armrun.language.model import LanguageModel
from armrun.network import Network
from armrun.ops.base import OPERATORS

_CHILD = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_RESET_PEAK = Path("/proc/self/clear_refs")


@dataclass(frozen=True)
class Footprint:
    load_ms: float
    first_run_ms: float
    memory_bytes: int | None  # only Linux tells
    anonymous_bytes: int | None = None


def measure_footprint(
    path: Path, backend: str, options: dict[str, Any], arrays: list[Array], prompt: Any = None
) -> Footprint:
    """A language model's first run is from the token ids of `prompt` to the first new token."""
    request = pickle.dumps((path, backend, options, arrays, prompt))
    command = [sys.executable, "-c", _CHILD, *sys.path]
    child = subprocess.run(command, input=request, capture_output=True, check=False)
    if child.returncode:
        lines = child.stderr.decode(errors="replace").splitlines()
        cause = lines[-1] if lines else f"status {child.returncode}"
        raise Error(f"loading it on {backend} in a new process failed: {cause}")
    return Footprint(*pickle.loads(child.stdout))


def serve() -> None:
    """The child's side of `measure_footprint`. Drivers may print, so the reply has its own pipe."""
    with os.fdopen(os.dup(1), "wb") as reply:
        os.dup2(2, 1)
        pickle.dump(_measure(*pickle.load(sys.stdin.buffer)), reply)


def _measure(
    path: Path, backend: str, options: dict[str, Any], arrays: list[Array], prompt: Any
) -> tuple[Any, ...]:
    _start_backend(backend, options)
    # armrun reads a file for a peer only to describe it, which is not the peer's cost.
    described = formats.read_model(path) if backend in PEERS and not prompt else None
    has_peak = os.access(_RESET_PEAK, os.W_OK)
    if has_peak:
        _RESET_PEAK.write_text("5")
        before = _memory()
    start = time.perf_counter()
    model: Any
    if described:
        content = path.read_bytes() if backend == "litert" else described.content
        model = dataclasses.replace(described, content=content)
    else:
        model = path if prompt else formats.open_model(path)
    runner: Any = (LanguageModel if prompt else Network)(model, backend, **options)
    del model
    loaded = time.perf_counter()
    next(runner.generate(prompt, stop=())) if prompt else runner.run(*arrays)
    ran = time.perf_counter()
    sizes = [max(new - old, 0) for new, old in zip(_memory(), before)] if has_peak else [None]
    return (loaded - start) * 1e3, (ran - loaded) * 1e3, *sizes


def _start_backend(backend: str, options: dict[str, Any]) -> None:
    """Runs a model of one number, so that imports, libraries and drivers are not counted."""
    if backend == "onnxruntime":
        backend_class(backend)(Options())
        return
    x, y = (Tensor(name, (1,), np.dtype(np.float32)) for name in "xy")
    graph = Graph("main", [x], [y], [Layer("y", OPERATORS["ADD"](), [x, x], [y])])
    model = formats.as_tflite(Model("start", [graph]))
    general = {name: options[name] for name in options.keys() - {"signature", "shapes"}}
    Network(model, backend, **general).run(np.zeros(1, np.float32))


def _memory() -> list[int]:
    """The peak resident bytes, and the anonymous ones now."""
    status = Path("/proc/self/status").read_bytes()
    return [int(size) << 10 for size in re.findall(rb"(?:VmHWM|RssAnon):\s*(\d+) kB", status)]
