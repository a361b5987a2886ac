"""One layer without a model: described, configured once, and executed many times."""

import contextvars
import functools
import itertools
import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from armrun import backends
from armrun.backends.base import Memory, Options
from armrun.compiler.graph_builder import GraphBuilder, Output
from armrun.errors import Error, Unsupported, located, require
from armrun.formats.tflite.tensors import check_quantization
from armrun.formats.yaml import keys
from armrun.formats.yaml.layers import form_of
from armrun.graph import Array, Model, Quantization, Tensor
from armrun.limits import check_shape
from armrun.network import Network
from armrun.ops import OPERATORS
from armrun.planner import driver

_ids = itertools.count(1)


@dataclass(frozen=True, eq=False)
class Operand:
    """Describes an input, an output, or with `values` a constant.

    `scale` is one number, or one for each index of `axis`. An input that is `state` keeps its value
    from one execution to the next. An output's shape is inferred.
    """

    shape: Sequence[int] = ()
    dtype: Any = None  # that of the values, or else float32
    scale: Any = None
    zero_point: Any = 0
    axis: int = 0
    values: Any = None
    state: bool = False


def _tensor(name: str, given: Any) -> Tensor:
    """Anything but an `Operand` is a constant. Python's numbers become int32 or float32."""
    operand = given if isinstance(given, Operand) else Operand(values=given)
    shape, dtype = tuple(map(int, operand.shape)), np.dtype(operand.dtype or np.float32)
    tensor = Tensor(name, shape, dtype, is_variable=operand.state)
    if operand.values is not None:
        data = np.array(operand.values, operand.dtype, order="C")
        if operand.dtype is None and not hasattr(operand.values, "dtype") and data.dtype != bool:
            data = np.array(operand.values, np.int32 if data.dtype.kind == "i" else np.float32)
        require(shape in ((), data.shape), f"{name} is {list(shape)}, unlike its values")
        tensor.shape, tensor.dtype, tensor.data = data.shape, data.dtype, data
    check_shape(tensor.shape, tensor.dtype.itemsize)
    if operand.scale is not None:
        tensor.quantization = Quantization.of(operand.scale, operand.zero_point, operand.axis)
        check_quantization(tensor.quantization, tensor)
    return tensor


def _output(operand: Operand | None) -> Output:
    like = _tensor("output", operand or Operand())
    return Output("", operand and operand.dtype, like.quantization or "input", like.shape)


def _operator(kind: Any, options: dict[str, Any]) -> Any:
    """Options are checked and converted as those of a YAML layer are."""
    fields, converted = form_of(kind).options, {}
    for name, given in options.items():
        require(name in fields, keys.nearest(name, [*fields, *kind.input_names], "argument"))
        field, hint = fields[name]
        value = keys.convert(given if isinstance(given, str) else np.array(given).tolist(), hint)
        require(value is not keys.WRONG, f"{name} must be {keys.noun(hint)}, not {given!r}")
        choices = field.metadata.get("choices") if isinstance(value, str) else None
        converted[name] = keys.choose(value, choices) if choices else value
    return kind(**converted)


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, because a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(backends.default_threads(), "armrun")


class Workload:
    """One operator with its operands and options. Making one checks it and allocates nothing.

    Operands go in the operator's order, with None for one left out, or by name. The other keywords
    are the operator's options. `output` gives the outputs' types and quantization, which otherwise
    follow the first input's. `intermediates` are the scales inside an integer LSTM.

    After `configure`, `inputs` and `outputs` are the arrays that `execute` reads and fills.
    If `debug` is set, it is called as debug(workload, outputs) after each execution.
    """

    def __init__(
        self,
        operator: str,
        /,
        *operands: Any,
        output: Operand | Sequence[Operand] | None = None,
        intermediates: Sequence[Operand] = (),
        name: str | None = None,
        debug: "Callable[[Workload, list[Array]], object] | None" = None,
        **options: Any,
    ) -> None:
        self.id, self.name, self.debug = next(_ids), name or operator, debug
        self.inputs: list[Array] = []
        self.outputs: list[Array] = []
        self._configured: Network | None = None
        with located(self.name):
            kind = OPERATORS[keys.choose(str(operator), list(OPERATORS))]
            require(not hasattr(kind, "expand"), "it needs a model around it")
            names, given = kind.input_names, list(operands)
            twice = [role for role in names[: len(given)] if role in options]
            require(not twice, f"{', '.join(twice)} is given by position and by name")
            given += [options.pop(role, None) for role in names[len(given) :]]
            roles = itertools.chain(names, map(str, itertools.count(len(names))))
            inputs = [None if x is None else _tensor(role, x) for role, x in zip(roles, given)]
            builder = GraphBuilder(self.name, folds=False)
            inner = [_tensor("intermediate", each) for each in intermediates]
            outputs = [*map(_output, output)] if isinstance(output, Sequence) else _output(output)
            layer = builder.add(self.name, _operator(kind, options), inputs, outputs, inner)
        layer.index, self._graph = self.id, builder.graph
        for place, tensor in enumerate(layer.outputs):
            tensor.name = f"output {place}"
        self._graph.inputs = [t for t in layer.given_inputs if not (t.is_constant or t.is_variable)]
        self._graph.outputs = layer.outputs

    def refusal(self, backend: str) -> str | None:
        """Why this backend cannot run the workload, or None if it can."""
        names = backends.parse_names(backend)
        require(len(names) == 1, "ask about one backend at a time")
        try:
            opened = backends.backend_class(names[0])(Options())
            return driver.refusal(self._graph.layers[0], opened)
        except Unsupported as absence:
            return str(absence)

    def configure(self, backend: str = "neon", **options: Any) -> "Workload":
        """Packs the weights, and binds arrays of zeros. The options are those of `Network`."""
        backends.check_used([backend], options.get("isa"), options.get("device"))
        self._configured = Network(Model(self.name, [self._graph]), backend, **options)
        self._idle: deque[Network] = deque()
        self.inputs = [np.zeros(tensor.shape, tensor.dtype) for tensor in self._graph.inputs]
        self.outputs = [np.zeros(tensor.shape, tensor.dtype) for tensor in self._graph.outputs]
        return self

    @property
    def _network(self) -> Network:
        if self._configured is None:
            raise Error(f"{self.name}: call configure() first")
        return self._configured

    @property
    def memory(self) -> Memory:
        """Its `weights_bytes`, `state_bytes` and `scratch_bytes`."""
        return self._network.plan().memory

    @property
    def state(self) -> dict[str, Array]:
        """The state operands by name. Writing to one sets the state."""
        return self._network.state

    def reset(self) -> None:
        self._network.reset()

    def execute(self) -> list[Array]:
        """Reads `inputs` and fills `outputs`. Any item of either may be replaced between calls."""
        return self._report(self._network.run_into(self.inputs, self.outputs))

    def execute_async(self, *inputs: Array) -> Future[list[Array]]:
        """Executes on another thread, with working memory of its own, into new arrays.

        It starts from a copy of the state as it is now, and leaves the state alone.
        """
        network, idle = self._network, self._idle
        state = {name: array.copy() for name, array in network.state.items()}

        def execute() -> list[Array]:
            try:
                clone = idle.pop()
            except IndexError:
                clone = network.clone()
            for name, array in clone.state.items():
                array[...] = state[name]
            outputs = clone.run(*inputs)
            idle.append(clone)
            return self._report(outputs)

        return _pool(os.getpid()).submit(contextvars.copy_context().run, execute)

    def _report(self, outputs: list[Array]) -> list[Array]:
        if self.debug:
            self.debug(self, outputs)
        return outputs

    def __repr__(self) -> str:
        return f"<Workload {self.id} {self.name!r}: {self._graph.inputs} -> {self._graph.outputs}>"
