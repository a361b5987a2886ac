"""The `onnxruntime` backend: the whole file in ONNX Runtime, as a peer to compare with."""

import importlib.util
import os
from collections.abc import Sequence
from typing import Any

from armrun.backends.base import Instance, Options, deliver
from armrun.backends.peer import Peer, PeerInstance, PeerProgram
from armrun.errors import Unsupported, failing_as, require
from armrun.graph import Array


class OnnxRuntimeBackend(Peer):
    name, format = "onnxruntime", "onnx"

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        if not importlib.util.find_spec(self.name):
            raise Unsupported("ONNX Runtime is not installed; run `pip install onnxruntime`")
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or else it uses the network
        self.module = importlib.import_module(self.name)
        self.level = self.module.__version__

    def start(self, program: PeerProgram) -> Instance:
        require(not program.keep_all, "the backend onnxruntime does not show inner tensors")
        settings = self.module.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = self.options.threads, 4
        if self.options.exact:  # it then runs the nodes as the file has them
            settings.graph_optimization_level = self.module.GraphOptimizationLevel.ORT_DISABLE_ALL
        instance = OnnxRuntimeInstance(program)
        with failing_as("ONNX Runtime cannot load it"):
            instance.session = self.module.InferenceSession(
                program.content, settings, ["CPUExecutionProvider"]
            )
        return instance


class OnnxRuntimeInstance(PeerInstance):
    session: Any

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array] | None = None) -> list[Array]:
        feed = {tensor.name: array for tensor, array in zip(self.program.graph.inputs, inputs)}
        with failing_as("ONNX Runtime cannot run it"):
            arrays = self.session.run(None, feed)
        return arrays if outputs is None else deliver(arrays, outputs)
