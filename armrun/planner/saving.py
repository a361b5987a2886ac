"""Compiles every entry point of a model for the CPU, and writes them as one `.armrun` file."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from armrun import formats, native
from armrun.backends.cpu.backend import CpuBackend
from armrun.backends.cpu.program import CpuProgram
from armrun.backends.cpu.store import ALIGNMENT
from armrun.compiler.specialize import Resources
from armrun.data.files import replace as replace_file
from armrun.errors import Error, Unsupported, WrongShapes, located, require
from armrun.formats import compiled, outline
from armrun.formats.compiled import Section, Writer
from armrun.graph import Graph, Model, Shape, State, Tensor
from armrun.ops.unknown import check_operators
from armrun.planner import driver, saved

Shapes = tuple[Shape, ...]  # one for each input
EDGES = (-1, "inputs and outputs", "COPY")  # stands for the layer of a step that has none
NEEDS_PYTHON = "so it needs Python during a run, and cannot be saved as a .armrun file"


@dataclass(frozen=True)
class Entry:
    """A signature, or None for the main graph, at one set of input shapes."""

    signature: str | None
    graph: int
    shapes: Shapes


def save(
    path: Path, model: Model, backend: CpuBackend, signature: str | None, shapes: Sequence[Shapes]
) -> list[Entry]:
    """`signature`'s graph is compiled for each of `shapes`, and the others for their own.

    A model that comes from a compiled file also keeps all the shapes that the file has.
    """
    require(compiled.is_compiled(path), f"{path}: its name must end in {compiled.SUFFIX}")
    with located(model.name):
        kind, source, weights = formats.source_of(model)
        stored = model.compiled.manifest["shapes"] if model.compiled else {}
        if model.content is None:  # compile what the file will hold, so that its layers agree
            model = formats.read_source(kind, source, weights, model.name)
        entries = _entries(model, signature, shapes, stored)
        resources: Resources = {}
        programs = {
            (graph, sizes): _compile(model.graphs[graph], sizes, backend, resources)
            for graph, sizes in dict.fromkeys((entry.graph, entry.shapes) for entry in entries)
        }
        file = _File(model, backend)
        for key, program in programs.items():
            file.add_program(key, program)
        for entry in entries:
            file.add_entry(entry, programs[entry.graph, entry.shapes])
        content = file.finish(entries, kind, source, weights)
    with replace_file(path) as target:
        target.write(content)
    return entries


def _entries(
    model: Model, signature: str | None, shapes: Sequence[Shapes], stored: dict[str, Any]
) -> list[Entry]:
    chosen, entries = model.entry_point(signature)[0], []
    for name in (None, *model.signatures):
        graph = model.entry_point(name)[0]
        index = model.graphs.index(graph)
        given = list(shapes) if graph is chosen else []
        kept = [tuple(map(tuple, each)) for each in stored.get(str(index), [])]
        wanted = given + kept or [tuple(tensor.shape for tensor in graph.inputs)]
        entries += [Entry(name, index, each) for each in dict.fromkeys(wanted)]
    return entries


def _compile(graph: Graph, shapes: Shapes, backend: CpuBackend, resources: Resources) -> CpuProgram:
    check_operators(graph)
    try:
        stage = driver.specialize(graph, shapes, resources)
    except WrongShapes as error:
        if not any(tensor.shape_signature for tensor in graph.inputs):
            raise
        raise Error(f"{error}; give a size that graph {graph.name!r} can run") from None
    layers = stage.graph.layers
    if layers and layers[-1].operator.counts_outputs:
        raise Error(f"{layers[-1]}: the size of its output depends on data, {NEEDS_PYTHON}")
    if stage.rest:
        layer = stage.driven or stage.rest.layers[0]
        raise Error(f"{layer}: its shapes depend on data, {NEEDS_PYTHON}")
    try:
        program = driver.compile_graph(stage.graph, backend)
    except Unsupported as error:
        raise Error(f"{error}, {NEEDS_PYTHON}") from None
    assert isinstance(program, CpuProgram)
    return program


class _File:
    """Describes everything twice: in JSON for planner/saved.py, and in structs for C."""

    def __init__(self, model: Model, backend: CpuBackend) -> None:
        self.model, self.backend, self.writer = model, backend, Writer()
        self.constants: dict[str, Section] = {}
        self.variables: dict[Tensor, int] = {}  # where their first values are
        self.records: dict[CpuProgram, dict[str, Section]] = {}
        self.entry_records: list[Any] = []
        self.summary: dict[str, Any] = {"version": saved.VERSION, "entries": [], "programs": []}
        self.details: list[dict[str, Any]] = []

    def add_program(self, key: tuple[int, Shapes], program: CpuProgram) -> None:
        add, code = self.writer.add, program.code
        for name, array in code.constants.items():
            if name not in self.constants:
                self.constants[name] = add(array, ALIGNMENT)
        sections = [self.constants[name] for name in code.constants]
        for tensor in program.variables:
            if tensor not in self.variables:
                self.variables[tensor] = add(State()[tensor])[0]
        places = {tensor: place for place, tensor in enumerate(self.variables)}
        state = [(t.shape, t.dtype.str, self.variables[t]) for t in program.variables]
        keys = [step.layer.key if step.layer else EDGES for step in program.steps]
        numbers = {layer: number for number, layer in enumerate(dict.fromkeys(keys))}
        updated = [program.updates.get(at, [-1]) for at in range(len(program.graph.outputs))]
        layers = [(self._text(name), self._text(kind), index) for index, name, kind in numbers]
        self.records[program] = record = {
            "image": add(code.image),
            "constants": add(np.array([start for start, _ in sections], np.int64)),
            "variables": add(np.array([places[t] for t in program.variables], np.int32)),
            "layers": self._structs([native.struct("LayerRecord")(*each) for each in layers]),
            "in_place": add(np.array([x[0] for x in updated], np.int32)),
            "step_layers": add(np.array([numbers[each] for each in keys], np.int32)),
        }
        summary = {"graph": key[0], "shapes": key[1], "state": state}
        summary["updates"] = list(program.updates.items())
        self.summary["programs"].append(summary | {x: record[x] for x in ("image", "constants")})
        self.details.append(saved.describe_program(program))

    def add_entry(self, entry: Entry, program: CpuProgram) -> None:
        _, inputs, outputs = self.model.entry_point(entry.signature)
        ends = {}
        for side, named in ("inputs", inputs), ("outputs", outputs):
            pairs = zip(named, getattr(program.graph, side))
            ends[side] = [replace(tensor, shape=static.shape) for tensor, static in pairs]
        self.summary["entries"].append(
            {"signature": entry.signature, "program": list(self.records).index(program)}
            | {side: list(map(outline.describe_tensor, tensors)) for side, tensors in ends.items()}
        )
        records = {side: self._structs([*map(self._tensor, each)]) for side, each in ends.items()}
        fields = {"signature": self._text(entry.signature or ""), **records}
        self.entry_records.append(native.make("EntryRecord", **fields, **self.records[program]))

    def finish(self, entries: list[Entry], kind: str, source: Any, weights: bytes) -> bytearray:
        target = self.backend.target
        variables = [self._tensor(tensor, start) for tensor, start in self.variables.items()]
        sections = self._structs(self.entry_records), self._structs(variables)
        directory = native.struct("Directory")(*sections, target.threads)
        shapes: dict[int, list[Shapes]] = {}
        for graph, sizes in dict.fromkeys((entry.graph, entry.shapes) for entry in entries):
            shapes.setdefault(graph, []).append(sizes)
        manifest = {"source": kind, "shapes": shapes, "threads": target.threads}
        for name, part in ("details", self.details), ("outline", outline.describe(self.model)):
            self.summary[name] = self.writer.add(json.dumps(part).encode())
        return self.writer.finish(
            manifest | self.backend.options.arithmetic,
            source,
            weights,
            layout=native.layout().encode(),
            isa=target.isa.encode(),
            unsigned_bytes=target.unsigned_bytes,
            description=self.writer.add(json.dumps(self.summary).encode()),
            directory=self.writer.add(bytes(directory)),
        )

    def _text(self, text: str) -> int:
        return self.writer.add(text.encode(errors="replace") + b"\0", 1)[0]

    def _structs(self, items: list[Any]) -> Section:
        return self.writer.add(b"".join(map(bytes, items)))

    def _tensor(self, tensor: Tensor, first_values: int = 0) -> Any:
        return native.make(
            "TensorRecord",
            name=self._text(tensor.name),
            type=native.enum("ARMRUN_" + tensor.dtype.name.upper()),
            shape=self.writer.add(np.array(tensor.shape, np.int32)),
            bytes=tensor.nbytes,
            scale=tensor.scale,
            zero_point=tensor.zero_point,
            first_values=first_values,
        )
