"""The `litert` backend: the whole file in LiteRT, as a peer to compare with.

It runs XNNPACK, as LiteRT does by default, or LiteRT's reference kernels in exact mode.
"""

import importlib
import importlib.util
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from armrun.backends.base import Instance, Options, deliver
from armrun.backends.peer import Peer, PeerInstance, PeerProgram
from armrun.backends.waiting import Waiter
from armrun.errors import Error, Unsupported
from armrun.graph import Array

PACKAGES = ("ai_edge_litert", "tflite_runtime")


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise Error(f"LiteRT cannot run it: {' '.join(str(error).split())}") from None


class LiteRtBackend(Peer):
    name, format = "litert", "tflite"

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        package = next(filter(importlib.util.find_spec, PACKAGES), None)
        if package is None:
            raise Unsupported("LiteRT is not installed; run `pip install ai-edge-litert`")
        self.module = importlib.import_module(f"{package}.interpreter")
        version = importlib.import_module(package).__version__
        self.level = f"{version} {'reference' if options.exact else 'xnnpack'}"

    def start(self, program: PeerProgram) -> Instance:
        return LiteRtInstance(program)

    def interpreter(self, program: PeerProgram) -> Any:
        """To keep inner tensors rules XNNPACK out."""
        module, options = self.module, self.options
        usual = "BUILTIN_WITHOUT_DEFAULT_DELEGATES" if program.keep_all else "AUTO"
        return module.Interpreter(
            model_content=program.content,
            num_threads=options.threads,
            experimental_op_resolver_type=module.OpResolverType[
                "BUILTIN_REF" if options.exact else usual
            ],
            experimental_preserve_all_tensors=program.keep_all,
        )


class LiteRtInstance(PeerInstance):
    def __init__(self, program: PeerProgram) -> None:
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
            self.owner = self.program.backend.interpreter(self.program)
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
