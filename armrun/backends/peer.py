"""The peers, LiteRT and ONNX Runtime. They get the file as it is, so no pass reaches them."""

import importlib
import importlib.util
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from armrun.backends.base import Event, Instance, LayerBackend, Options, Program, Shared, deliver
from armrun.backends.waiting import Waiter
from armrun.errors import Unsupported, failing_as, require
from armrun.graph import Array, Graph, Layer, Tensor

PACKAGES = ("ai_edge_litert", "tflite_runtime")
LITERT_FAILED = "LiteRT cannot run it"


class Peer(LayerBackend):
    format: str  # of the files that it takes
    start: Callable[..., Instance]

    def refusal(self, layer: Layer) -> str | None:
        return "it runs only whole files"

    def interpret(self, graph: Graph) -> Program:
        raise Unsupported("it runs only whole files")


@dataclass(eq=False, kw_only=True)
class PeerProgram(Program):
    """One subgraph of a file, with the input shapes and the outputs of `graph`."""

    backend: Any
    content: bytes
    subgraph: int
    keep_all: bool  # inner tensors can be read

    @property
    def private_bytes(self) -> int:
        return 2 * len(self.content)  # each instance packs the weights

    def instantiate(self, state: Mapping[Tensor, Array], shared: Shared) -> Instance:
        return self.backend.start(self)


class PeerInstance(Instance):
    program: PeerProgram

    def profile(self, inputs: Sequence[Array]) -> tuple[list[Array], list[Event]]:
        start = time.perf_counter_ns()
        outputs = self.run(inputs)
        return outputs, [Event(self.program.steps[0], 0, start, time.perf_counter_ns())]


class LiteRtInstance(PeerInstance):
    def __init__(self, program: PeerProgram) -> None:
        self.program = program
        self.inputs = [tensor.index for tensor in program.graph.inputs]
        self.outputs = [tensor.index for tensor in program.graph.outputs]
        self.waiter = Waiter()
        self.reset()

    def reset(self) -> None:
        """Starts again, because LiteRT's own reset leaves resource variables alone."""
        program, subgraph = self.program, self.program.subgraph
        module, options = program.backend.module, program.backend.options
        # To keep inner tensors rules XNNPACK out.
        usual = "BUILTIN_WITHOUT_DEFAULT_DELEGATES" if program.keep_all else "AUTO"
        resolver = module.OpResolverType["BUILTIN_REF" if options.exact else usual]
        self.waiter.finish()
        with failing_as(LITERT_FAILED):
            self.owner = module.Interpreter(
                model_content=program.content,
                num_threads=options.threads,
                experimental_op_resolver_type=resolver,
                experimental_preserve_all_tensors=program.keep_all,
            )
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
            with failing_as(LITERT_FAILED):  # entered only now, to add nothing to the peer's time
                raise
        return arrays if outputs is None else deliver(arrays, outputs)


class LiteRtBackend(Peer):
    """It runs XNNPACK, as LiteRT does by default, or the reference kernels in exact mode."""

    name, format, start = "litert", "tflite", LiteRtInstance

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        package = next(filter(importlib.util.find_spec, PACKAGES), None)
        if package is None:
            raise Unsupported("LiteRT is not installed; run `pip install ai-edge-litert`")
        self.module = importlib.import_module(f"{package}.interpreter")
        version = importlib.import_module(package).__version__
        self.level = f"{version} {'reference' if options.exact else 'xnnpack'}"


class OnnxRuntimeInstance(PeerInstance):
    def __init__(self, program: PeerProgram) -> None:
        require(not program.keep_all, "the backend onnxruntime does not show inner tensors")
        self.program, module, options = program, program.backend.module, program.backend.options
        settings, providers = module.SessionOptions(), ["CPUExecutionProvider"]
        settings.intra_op_num_threads, settings.log_severity_level = options.threads, 4
        if options.exact:  # it then runs the nodes as the file has them
            settings.graph_optimization_level = module.GraphOptimizationLevel.ORT_DISABLE_ALL
        with failing_as("ONNX Runtime cannot load it"):
            self.session = module.InferenceSession(program.content, settings, providers)

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array] | None = None) -> list[Array]:
        feed = {tensor.name: array for tensor, array in zip(self.program.graph.inputs, inputs)}
        with failing_as("ONNX Runtime cannot run it"):
            arrays = self.session.run(None, feed)
        return arrays if outputs is None else deliver(arrays, outputs)


class OnnxRuntimeBackend(Peer):
    name, format, start = "onnxruntime", "onnx", OnnxRuntimeInstance

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        if not importlib.util.find_spec(self.name):
            raise Unsupported("ONNX Runtime is not installed; run `pip install onnxruntime`")
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or else it uses the network
        self.module = importlib.import_module(self.name)
        self.level = self.module.__version__
