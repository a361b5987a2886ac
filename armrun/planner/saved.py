"""The programs in a `.armrun` file, which planner/saving.py writes.

A program runs from a short summary alone. What a profile needs is read when it is asked for.
"""

import json
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from armrun import native
from armrun.backends import default_threads
from armrun.backends.base import Options, StepInfo
from armrun.backends.cpu.program import Code, CpuProgram
from armrun.backends.cpu.store import UNHASHED
from armrun.backends.cpu.target import Target, isas, precisions
from armrun.formats import outline
from armrun.formats.compiled import CompiledFile
from armrun.graph import Array, Graph, Model, Shape, Tensor

VERSION = 1  # of the description. Like the programs, it may change from release to release.


def _variables(graph: Graph) -> list[Tensor]:
    read = [tensor for layer in graph.walk() for tensor in layer.given_inputs] + graph.outputs
    return [tensor for tensor in dict.fromkeys(read) if tensor.is_variable]


def describe_program(program: CpuProgram) -> dict[str, Any]:
    variables, steps = _variables(program.graph), []
    for step in program.steps:
        work, merged = (step.multiply_adds, step.bytes_moved), [layer.key for layer in step.merged]
        steps.append([step.layer and step.layer.key, step.kernel, merged, *map(int, work)])
    constants = program.code.constants  # an address would make each file differ from the last
    keys = [f"{UNHASHED}{at}" if key[0] == UNHASHED else key for at, key in enumerate(constants)]
    return {
        "constants": [[key, x.shape, x.dtype.str] for key, x in zip(keys, constants.values())],
        "variables": [variables.index(tensor) for tensor in program.variables],
        "steps": steps,
    }


def inherit(file: CompiledFile, options: Options) -> Options:
    """The arithmetic that a file was compiled with holds, unless the caller asks for stricter."""
    stored = file.manifest
    fuse, winograd = options.fuse and stored["fuse"], options.winograd and stored["winograd"]
    return replace(options, exact=options.exact or stored["exact"], fuse=fuse, winograd=winograd)


def settle(
    file: CompiledFile, options: Options, threads: int | None, precision: str | None
) -> "tuple[Options, Saved | None]":
    """The options that a file runs with, and its programs if those can serve. Warns if not."""
    header, stored, isa = file.header, file.manifest, file.header.isa.decode()
    is_native = isa in isas() and native.traits(isa).unsigned_bytes == header.unsigned_bytes
    count = threads or min(stored["threads"], default_threads())
    options = replace(options, threads=count, isa=options.isa or (isa if is_native else None))
    target = Target.here(options)
    if not precision and stored["precision"] in precisions(target.isa):
        options = replace(options, precision=stored["precision"])
    changed = [name for name, value in options.arithmetic.items() if value != stored[name]]
    saved = Saved(file, target.threads) if header.layout.decode() == native.layout() else None
    if not saved or saved.summary["version"] != VERSION:
        reason = "another build of armrun compiled it"
    elif not is_native or target.isa != isa:
        reason = f"it is compiled for {isa}{'' if is_native else ' on another CPU'}"
    elif target.threads > stored["threads"]:
        reason = f"it is compiled for threads={stored['threads']}"
    elif changed:
        reason = f"it is compiled with {changed[0]}={stored[changed[0]]}"
    else:
        return options, saved
    advice = "`armrun compile` saves the result"
    message = f"{file.name}: {reason}, so it is compiled again from its source; {advice}"
    warnings.warn(message, RuntimeWarning, stacklevel=4)
    return replace(options, threads=threads or default_threads()), None


class Saved:
    def __init__(self, file: CompiledFile, threads: int) -> None:
        self.file, self.threads = file, threads
        self.summary: dict[str, Any] = json.loads(file.read(file.header.description))
        self.code = cache(partial(SavedCode, self))  # by the number of its program

    def _part(self, name: str) -> Any:
        start, size = self.summary[name]
        return json.loads(self.file.content[start : start + size].tobytes())

    @cached_property
    def details(self) -> list[dict[str, Any]]:
        return self._part("details")

    @cached_property
    def outline(self) -> Model:
        content = self.file.source if self.file.manifest["source"] == "tflite" else None
        model = outline.read(self._part("outline"), self.file.name, content)
        if self.file.manifest["source"] == "litertlm":
            from armrun.formats.litertlm import Bundle

            model.bundle = Bundle(self.file.source)
        self.file.resize(model)
        return model

    def _fields(self, number: int) -> dict[str, Any]:
        updates = dict(self.summary["programs"][number]["updates"])
        return {"code": self.code(number), "threads": self.threads, "updates": updates}

    def constants(self) -> dict[str, Array]:
        """For the weight store, so that a shape that is compiled later packs no second copy."""
        codes = map(self.code, range(len(self.summary["programs"])))
        return {k: x for code in codes for k, x in code.constants.items() if k[0] != UNHASHED}

    def unattached(self, signature: str | None) -> "Unattached | None":
        """A signature's first program, with a graph that has only its inputs and outputs.

        Its variables stand in for those of the source model.
        """
        entry = next((e for e in self.summary["entries"] if e["signature"] == signature), None)
        if entry is None:
            return None
        variables = []
        for shape, code, start in self.summary["programs"][entry["program"]]["state"]:
            first = np.ndarray(shape, code, self.file.content, start)
            variables.append(Tensor("", first.shape, first.dtype, data=first, is_variable=True))
        inputs, outputs = ([*map(outline.read_tensor, entry[x])] for x in ("inputs", "outputs"))
        graph = Graph(self.file.name, inputs, outputs, [])
        return Unattached(graph, variables=variables, **self._fields(entry["program"]))

    def find(self, model: Model, graph: Graph, shapes: Sequence[Shape]) -> int | None:
        for number, program in enumerate(self.summary["programs"]):
            is_its = model.graphs[program["graph"]] is graph
            if is_its and list(map(tuple, program["shapes"])) == list(shapes):
                return number
        return None

    def attached(self, number: int, static: Graph, backend: str) -> CpuProgram:
        """A program whose steps and variables are those of its source's static graph."""
        layers = {layer.key: layer for layer in reversed(list(static.walk()))}
        details, code, variables = self.details[number], self.code(number), _variables(static)
        steps = []
        for key, kernel, merged, multiply_adds, bytes_moved in details["steps"]:
            others = tuple(layers[k] for k in map(tuple, merged) if k in layers)
            layer = key and layers.get(tuple(key))
            steps.append(StepInfo(layer, kernel, others, multiply_adds, bytes_moved, backend))
        own = [variables[position] for position in details["variables"]]
        needs = code.memory(self.threads, own)
        return CpuProgram(static, steps, needs, variables=own, **self._fields(number))


class SavedCode(Code):
    """Its constants stay where they are in the mapped file."""

    def __init__(self, saved: Saved, number: int) -> None:
        self.saved, self.number, self._content = saved, number, saved.file.content
        sections = (saved.summary["programs"][number][name] for name in ("image", "constants"))
        image, offsets = (self._content[start : start + size] for start, size in sections)
        self._offsets: list[int] = offsets.view(np.int64).tolist()
        super().__init__(image.tobytes())

    def addresses(self) -> list[int]:
        start = self._content.ctypes.data
        return [start + offset for offset in self._offsets]

    @cached_property
    def constants(self) -> Mapping[str, Array]:  # type: ignore[override]
        named = zip(self.saved.details[self.number]["constants"], self._offsets)
        return {key: np.ndarray(shape, code, self._content, at) for (key, shape, code), at in named}


@dataclass(eq=False, kw_only=True)
class Unattached(CpuProgram):
    code: SavedCode

    def source(self, model: Model) -> tuple[Graph, list[Shape]]:
        """The graph and the input shapes that it was compiled from."""
        program = self.code.saved.summary["programs"][self.code.number]
        return model.graphs[program["graph"]], list(map(tuple, program["shapes"]))

    def place_of(self, step: int) -> object:
        index, _, kind = self.code.saved.details[self.code.number]["steps"][step][0]
        return f"layer {index} ({kind})"
