"""`load`, and the `Network` that it returns."""

from __future__ import annotations

import copy
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from numbers import Integral
from pathlib import Path
from typing import Any

from numpy import ndarray

from armrun import backends, formats, profiler
from armrun.backends import PEERS
from armrun.backends.base import PRECISIONS, Backend, Event, Instance, Options, deliver
from armrun.errors import Error, WrongShapes, located, require
from armrun.formats.compiled import CompiledFile
from armrun.graph import Array, DType, Graph, Layer, Model, Shape, Tensor
from armrun.limits import MAX_THREADS
from armrun.planner.arguments import Shapes, check_targets, checked_inputs, complete_shapes
from armrun.planner.cache import Planner
from armrun.planner.placement import Fallback, Plan
from armrun.planner.runner import Bound, Record, Runner
from armrun.planner.saved import inherit, settle

# The last run's count of inputs, each one's (position, shape, dtype), and what ran them.
Steady = tuple[int, Sequence[tuple[int, Shape, DType]], Any]
UNSTEADY: Steady = (-1, (), None)
_recording = profiler.current.get


def load(
    path: str | Path, backend: str | Sequence[str] = backends.DEFAULT, **options: Any
) -> Network:
    """Reads and compiles a .tflite, .onnx, .litertlm, .armrun or YAML file, or a built-in network.

    The options are those of `Network`. If anything falls back, a warning says why.
    """
    backends.check_used([backend], options.get("isa"), options.get("device"))
    with profiler.scope("load", model=str(path)):
        with profiler.scope("read"):
            model = formats.open_model(path)
        network = Network(model, backend, **options)
    warn_of_fallbacks(network)
    return network


def warn_of_fallbacks(network: Network) -> None:
    if fallbacks := network.fallbacks:
        more = f" (`fallbacks` has {len(fallbacks) - 1} more)" if fallbacks[1:] else ""
        warnings.warn(f"{network.model.name}: {fallbacks[0]}{more}", RuntimeWarning, stacklevel=3)


class Network:
    """A compiled model with its own state. Several threads may call it, and they take turns.

    backend    a name or a preference list: each layer goes to the first that takes it
    threads    by default, the cores that this process may use
    exact      integer layers are bit-exact with TFLite's reference kernels
    isa        forces an instruction set; by default $ARMRUN_ISA, or else the best one
    device     picks an OpenCL device
    signature  a named entry point, in place of the first subgraph
    shapes     the input shapes to compile for now, in place of those in the file
    fuse       merges layers into fewer steps
    winograd   allows Winograd's method for float 3x3 convolutions
    precision  of float layers: "fp32", "fp16" or "bf16"; by default a compiled file's, or fp32

    `inputs` and `outputs` describe the tensors at those shapes, in the order that `run` has them.
    """

    inputs: list[Tensor]
    outputs: list[Tensor]
    options: Options
    _names: list[str]
    _runner: Runner
    _unattached: Instance | None  # of a saved program, while its source model is unread

    def __init__(
        self,
        model: Model | CompiledFile,
        backend: str | Sequence[str] = backends.DEFAULT,
        *,
        threads: int | None = None,
        exact: bool = False,
        isa: str | None = None,
        device: str | None = None,
        signature: str | None = None,
        shapes: Shapes | None = None,
        fuse: bool = True,
        winograd: bool = True,
        precision: str | None = None,
    ) -> None:
        require(isinstance(model, Model | CompiledFile), "a Network comes from `armrun.load`")
        if not (threads is None or (isinstance(threads, Integral) and 1 <= threads <= MAX_THREADS)):
            raise Error(f"threads must be a number from 1 to {MAX_THREADS}, not {threads!r}")
        isa = isa or os.environ.get("ARMRUN_ISA") or None
        require(isinstance(isa, str | None), f"isa is the name of an instruction set, not {isa!r}")
        count = int(threads or min(backends.default_threads(), MAX_THREADS))
        is_known = precision is None or precision in PRECISIONS
        require(is_known, f"unknown precision {precision!r}; choose from {', '.join(PRECISIONS)}")
        flags = bool(fuse), bool(winograd)
        self.options = Options(count, bool(exact), isa, device, *flags, precision or "fp32")
        self._names = backends.parse_names(backend)
        file, saved = model if isinstance(model, CompiledFile) else model.compiled, None
        if file and self._names[0] not in PEERS:  # for which `exact` would mean other kernels
            self.options = inherit(file, self.options)
        if file and self._names[0] == "neon":
            self.options, saved = settle(file, self.options, threads and int(threads), precision)
        elif isinstance(model, CompiledFile):
            model = formats.read_compiled(model)
        if self._names == ["litert"] and isinstance(model, Model):
            with located(model.name):
                if model.format == "onnx":
                    model = formats.as_plain(model, complete_shapes(model.graphs[0].inputs, shapes))
                model = formats.as_tflite(model) if model.content is None else model
        self._runner = Runner(Planner(model, self._names, self.options, saved))
        self._enter(signature, shapes)

    @property
    def model(self) -> Model:
        return self._runner.planner.model

    @property
    def outline(self) -> Model:
        """The model or, from a compiled file, as little of it as formats/outline.py describes."""
        return self._runner.planner.outline

    @property
    def graph(self) -> Graph:
        model = self.model
        return model.graphs[0] if self.signature is None else model.signatures[self.signature].graph

    def _enter(self, signature: str | None, shapes: Shapes | None) -> None:
        self.signature, self._steady, self._unattached = signature, UNSTEADY, None
        saved = self._runner.planner.saved
        if saved and not shapes and (program := saved.unattached(signature)):
            # A saved program runs as it is. Its source model is read only if something needs it.
            with located(program.graph.name), self._runner.lock:
                self._unattached = self._runner.start(program)
            if self._unattached:
                self.inputs, self.outputs = program.graph.inputs, program.graph.outputs
                self._steady = _steady(self.inputs, self._unattached.run)
                return
        with located(self.model.name):
            _, self.inputs, self.outputs = self.model.entry_point(signature)
            if self._names[0] not in PEERS:
                from armrun.ops.unknown import check_operators

                check_operators(self.graph)
            for tensor, shape in zip(self.inputs, complete_shapes(self.inputs, shapes)):
                tensor.shape = shape
        try:
            plan = self.plan()
        except WrongShapes:
            # The size that a file stores for a dynamic dimension need not be one that can run.
            if shapes or not any(tensor.shape_signature for tensor in self.inputs):
                raise
            return
        with located(self.model.name), self._runner.lock:
            self._runner.instance(plan)
        if not plan.deferred and self._names[0] not in PEERS:
            for tensor, static in zip(self.outputs, plan.graph.outputs):
                tensor.shape, tensor.dtype = static.shape, static.dtype

    def run(self, *inputs: Array) -> list[Array]:
        """Runs once, on arrays in the inputs' own types. Returns new arrays.

        It takes any shapes that the model allows, and compiles for them on first use.
        """
        # The smallest models take a microsecond, and `zip` alone would add a tenth to that.
        count, expected, run = self._steady
        if len(inputs) == count and not _recording():
            for at, shape, dtype in expected:
                array = inputs[at]
                if type(array) is not ndarray or array.shape != shape or array.dtype is not dtype:
                    break
            else:
                try:
                    with self._runner.lock:
                        return run(inputs)
                except Exception:
                    with located(self.outline.name):  # entered late, to cost nothing otherwise
                        raise
        return self.profile(*inputs)[0] if _recording() else self.observe(inputs, None)

    def profile(self, *inputs: Array) -> tuple[list[Array], list[Event]]:
        """As `run`, and also an event for each thread's work on each step."""
        record = Record()
        with profiler.scope("inference", model=self.model.name) as span:
            outputs = self.observe(inputs, record)
        if span:
            span.children += record.spans()
        return outputs, record.events

    def layer_outputs(self, *inputs: Array) -> list[tuple[Layer, list[Array]]]:
        """Runs once, and gives each layer with its outputs. Folded layers are left out.

        This takes a plan of its own, because the usual one merges layers and reuses memory.
        """
        record = Record(every_layer=True)
        self.observe(inputs, record)
        return record.layer_outputs

    def run_into(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> list[Array]:
        """As `run`, into C-contiguous arrays of the outputs' shapes for these inputs."""
        with located(self.model.name):
            arrays = checked_inputs(self.inputs, inputs)
        plan = self.plan([array.shape for array in arrays])
        with located(self.model.name):
            check_targets(self.outputs if plan.deferred else plan.graph.outputs, outputs, arrays)
        last = plan.graph.layers[-1:]
        if _recording() or plan.deferred or (last and last[0].operator.counts_outputs):
            results = self.run(*arrays)
            used = [o[: len(r)] if r.ndim else o for o, r in zip(outputs, results)]
            return deliver(results, used)
        with self._runner.lock:
            return self._runner.instance(plan).run(arrays, outputs)

    def bind(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Bound:
        """Runs on these arrays each time. They are as `inputs` and `outputs` describe them.

        One array may be both an input and an output, as a KV cache is. Where the program only
        updates a part of it, that happens in place.
        """
        name = self.outline.name

        @cache
        def bound(is_timed: bool) -> Callable[[bool], list[Event]]:
            if self._unattached and not is_timed:  # only a profile needs the source's layers
                return self._unattached.bind(inputs, outputs)
            plan = self._runner.planner.plan(self.graph, [x.shape for x in inputs])
            require(not plan.deferred, "its shapes depend on data")
            return self._runner.instance(plan).bind(inputs, outputs)

        def execute(is_timed: bool) -> list[Event]:
            with located(name), self._runner.lock:
                return bound(is_timed)(is_timed)

        with located(name), self._runner.lock:
            check_targets(self.inputs, inputs, [])
            only_read = [x for x in inputs if all(x is not other for other in outputs)]
            check_targets(self.outputs, outputs, only_read)
            bound(False)
        return Bound(partial(execute, False), partial(execute, True))

    def observe(self, inputs: Sequence[Any], record: Record | None) -> list[Array]:
        """Checks the inputs in full, and runs with or without a record."""
        with located(self.model.name):
            arrays = checked_inputs(self.inputs, inputs)
            with self._runner.lock:
                outputs = self._runner.run(self.graph, arrays, record)
                if record is None:
                    plan = self._runner.planner.plan(self.graph, [array.shape for array in arrays])
                    steady = _steady(arrays, self._runner.instance(plan).run)
                    self._steady = UNSTEADY if plan.stage.rest else steady
        return outputs

    def plan(self, shapes: Shapes | None = None) -> Plan:
        """What runs for these input shapes: the static graph, placement, steps and memory."""
        with located(self.model.name):
            return self._runner.planner.plan(self.graph, complete_shapes(self.inputs, shapes))

    @property
    def backends(self) -> list[Backend]:
        """The listed backends that this machine has. Each has a `name` and a `level`."""
        return self._runner.planner.backends

    @property
    def fallbacks(self) -> list[Fallback]:
        """Each absent backend, and each layer compiled so far that a preferred backend refused."""
        planner = self._runner.planner
        with planner.lock:
            plans = list(planner.plans.values())
        found = planner.absent + [fallback for plan in plans for fallback in plan.fallbacks]
        return list({str(fallback): fallback for fallback in found}.values())

    @property
    def state(self) -> dict[str, Array]:
        """LSTM state and variables by name. These are the live arrays: writing to one sets it."""
        if self._names[0] in PEERS:
            raise Error(f"the backend {self._names[0]} does not show its state")
        read = [tensor for layer in self.plan().graph.layers for tensor in layer.given_inputs]
        with self._runner.lock:
            read += self._runner.state  # those of later stages and other signatures
        named: dict[str, Array] = {}
        for tensor in dict.fromkeys(tensor for tensor in read if tensor.is_variable):
            name = f"{tensor.name}#{len(named)}" if tensor.name in named else tensor.name
            named[name] = self.variable(tensor)
        return named

    def variable(self, tensor: Tensor) -> Array:
        with self._runner.lock:
            return self._runner.state[tensor]

    def reset(self, only: Sequence[Tensor] | None = None) -> None:
        """Gives LSTM state and variables their first values again."""
        with self._runner.lock:
            self._runner.reset(list(self._runner.state) if only is None else only)

    def clone(self) -> Network:
        """A network with fresh state that shares the packed weights and can run alongside."""
        twin = copy.copy(self)
        twin._runner, twin._steady = Runner(self._runner.planner), UNSTEADY
        twin._unattached = None
        return twin

    def with_signature(self, signature: str | None, shapes: Shapes | None = None) -> Network:
        """Another entry point of this network. The two share their variables."""
        other = copy.copy(self)
        other._enter(signature, shapes)
        return other

    def save(self, path: str | Path, shapes: Sequence[Shapes] = ()) -> None:
        """Writes a .armrun file with every signature, and this one also for each of `shapes`."""
        from armrun.backends.cpu.backend import CpuBackend
        from armrun.planner.saving import save

        require(isinstance(path, str | os.PathLike), f"a file is a path, not {type(path).__name__}")
        backend = self.backends[0]
        with located(self.model.name):
            if not isinstance(backend, CpuBackend):
                raise Error(f"a .armrun file holds programs for the CPU, not for {backend.name}")
            require(isinstance(shapes, Sequence), "shapes must be a list of what `load` takes")
            sizes = [tuple(complete_shapes(self.inputs, each)) for each in (None, *shapes)]
        with self._runner.planner.lock:
            save(Path(path), self.model, backend, self.signature, sizes)

    def __copy__(self) -> Network:
        twin = object.__new__(Network)
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle is the model and the options, without the state."""
        model = self.model
        source: Any = replace(model, compiled=None)
        if model.content is not None:
            kind, content, _ = formats.source_of(model)
            source = kind, bytes(content), b"", model.name
        options = {**vars(self.options), "signature": self.signature}
        is_resized = any(a.shape != b.shape for a, b in zip(self.inputs, self.graph.inputs))
        if model.compiled or is_resized:
            options["shapes"] = [tensor.shape for tensor in self.inputs]
        return _unpickle, (source, self._names, options)

    def __repr__(self) -> str:
        where = ", ".join(f"{backend.name} ({backend.level})" for backend in self.backends)
        return f"<Network {self.outline.name!r} on {where}: {self.inputs} -> {self.outputs}>"


def _steady(inputs: Sequence[Any], run: Any) -> Steady:
    return len(inputs), [(at, x.shape, x.dtype) for at, x in enumerate(inputs)], run


def _unpickle(source: Any, names: list[str], options: dict[str, Any]) -> Network:
    model = source if isinstance(source, Model) else formats.read_source(*source)
    return Network(model, names, **options)
