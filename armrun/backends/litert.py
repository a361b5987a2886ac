"""The `litert` backend: the whole file in LiteRT, as a peer to compare with.

It runs XNNPACK, as LiteRT does by default, or LiteRT's reference kernels in exact mode. LiteRT gets
the file as it is, so nothing that armrun does to a graph can reach it.
"""

from __future__ import annotations

import importlib
import importlib.util
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from armrun.backends.base import (
    Event,
    Instance,
    LayerBackend,
    Options,
    Program,
    Shared,
    StepInfo,
    deliver,
)
from armrun.backends.waiting import Waiter
from armrun.errors import Error, Unsupported
from armrun.graph import Array, Graph, Layer, Tensor

PACKAGES = ("ai_edge_litert", "tflite_runtime")


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise Error(f"LiteRT cannot run it: {' '.join(str(error).split())}") from None


class LiteRtBackend(LayerBackend):
    name = "litert"

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        package = next(filter(importlib.util.find_spec, PACKAGES), None)
        if package is None:
            raise Unsupported("LiteRT is not installed; run `pip install ai-edge-litert`")
        self.module = importlib.import_module(f"{package}.interpreter")
        version = importlib.import_module(package).__version__
        self.level = f"{version} {'reference' if options.exact else 'xnnpack'}"

    def refusal(self, layer: Layer) -> str | None:
        return "it runs only whole files"

    def interpret(self, graph: Graph) -> Program:
        raise Unsupported("it runs only whole files")

    def open(self, content: bytes, subgraph: int, graph: Graph, keep_all: bool) -> Program:
        """A program for one subgraph of a file, with the input shapes and outputs of `graph`."""
        steps = [StepInfo(None, "whole model", backend=self.name)]
        return LiteRtProgram(
            graph, steps, backend=self, content=content, subgraph=subgraph, keep_all=keep_all
        )


@dataclass(eq=False, kw_only=True)
class LiteRtProgram(Program):
    backend: LiteRtBackend
    content: bytes
    subgraph: int
    keep_all: bool  # inner tensors can be read, which rules XNNPACK out

    @property
    def private_bytes(self) -> int:
        return 2 * len(self.content)  # each instance packs the weights

    def instantiate(self, state: Mapping[Tensor, Array], shared: Shared) -> Instance:
        return LiteRtInstance(self)

    def interpreter(self) -> Any:
        module, options = self.backend.module, self.backend.options
        usual = "BUILTIN_WITHOUT_DEFAULT_DELEGATES" if self.keep_all else "AUTO"
        return module.Interpreter(
            model_content=self.content,
            num_threads=options.threads,
            experimental_op_resolver_type=module.OpResolverType[
                "BUILTIN_REF" if options.exact else usual
            ],
            experimental_preserve_all_tensors=self.keep_all,
        )


class LiteRtInstance(Instance):
    def __init__(self, program: LiteRtProgram) -> None:
        self.program = program
        self.inputs = [tensor.index for tensor in program.graph.inputs]
        self.outputs = [tensor.index for tensor in program.graph.outputs]
        self.waiter = Waiter()
        self.reset()

    def reset(self) -> None:
        """Starts again, because LiteRT's own reset leaves resource variables alone."""
        subgraph = self.program.subgraph
        self.waiter.finish()
        with _translated():
            self.owner = self.program.interpreter()
            # Its public methods reach other subgraphs only through signatures, and no inner tensor.
            self.core = self.owner._interpreter
            for tensor in self.program.graph.inputs:
                if tuple(self.core.TensorSize(tensor.index, subgraph)) != tensor.shape:
                    shape = np.array(tensor.shape, np.int32)
                    self.core.ResizeInputTensor(tensor.index, shape, False, subgraph)
            self.core.AllocateTensors(subgraph)

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array] | None = None) -> list[Array]:
        if not self.waiter.is_quick:
            return self.waiter.run(lambda: self._run(inputs, outputs))
        return self._run(inputs, outputs)

    def _run(self, inputs: Sequence[Array], outputs: Sequence[Array] | None) -> list[Array]:
        core, subgraph = self.core, self.program.subgraph
        try:
            for index, array in zip(self.inputs, inputs):
                core.SetTensor(index, array, subgraph)
            core.Invoke(subgraph)
            arrays = [np.asarray(core.GetTensor(index, subgraph)) for index in self.outputs]
        except (RuntimeError, ValueError):
            with _translated():  # entered only now, to add nothing to the peer's time
                raise
        return arrays if outputs is None else deliver(arrays, outputs)

    def profile(self, inputs: Sequence[Array]) -> tuple[list[Array], list[Event]]:
        start = time.perf_counter_ns()
        outputs = self.run(inputs)
        return outputs, [Event(self.program.steps[0], 0, start, time.perf_counter_ns())]
