"""A stand-in for `tflite_runtime.interpreter`, with its arguments, keys and exception types."""

from __future__ import annotations

import enum
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np

from armrun import backends
from armrun.backends.plans import Record
from armrun.errors import Error
from armrun.formats import sources, tflite
from armrun.graph import Array, Graph, Tensor
from armrun.limits import check_shape
from armrun.network import Network, warn_of_fallbacks

Details = dict[str, Any]
UNALLOCATED = "call allocate_tensors() first"


class BadValue(Error, ValueError):
    """LiteRT's ValueError."""


class NotRunnable(Error, RuntimeError):
    """LiteRT's RuntimeError."""


class OpResolverType(enum.Enum):
    """BUILTIN_REF turns exact mode on. The others all mean armrun's usual kernels."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


def load_delegate(library: str, options: object = None) -> None:
    raise BadValue(f"armrun cannot load the delegate {library}; choose with `backend=` instead")


@contextmanager
def _raising(kind: type[Error]) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise kind(str(error)) from None


class _Loan:
    """The base of an array that `tensor()` hands out. It lives as long as any view of that."""

    def __init__(self, array: Array) -> None:
        self.array, self.__array_interface__ = array, array.__array_interface__


class _Subgraph:
    """One subgraph's tensors by index. Resizing changes the graph's own input tensors."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.network: Network | None = None  # None until it is allocated
        self.arrays: dict[int, Array] = {}

    def tensor(self, index: int) -> Tensor:
        if not 0 <= index < len(self.graph.tensors):
            raise BadValue(f"there is no tensor {index}; the last is {len(self.graph.tensors) - 1}")
        return self.graph.tensors[index]

    def details(self, tensor: Tensor) -> Details:
        shape = self.arrays[tensor.index].shape if tensor.index in self.arrays else tensor.shape
        quantization = tensor.quantization
        is_plain = quantization and quantization.scales.size == 1
        return {
            "name": tensor.name,
            "index": tensor.index,
            "shape": np.array(shape, np.int32),
            "shape_signature": np.array(tensor.shape_signature or shape, np.int32),
            "dtype": tensor.dtype.type,
            "quantization": (tensor.scale, tensor.zero_point) if is_plain else (0.0, 0),
            "quantization_parameters": {
                "scales": np.array(quantization.scales if quantization else [], np.float32),
                "zero_points": np.array(quantization.zero_points if quantization else [], np.int32),
                "quantized_dimension": quantization.axis if quantization else 0,
                "block_size": 0,
            },
            "sparsity_parameters": {},
        }

    def array(self, index: int) -> Array:
        tensor = self.tensor(index)
        if tensor.is_constant:
            return tensor.values
        if self.network is None:
            raise BadValue(f"tensor {index} has no memory; {UNALLOCATED}")
        if index not in self.arrays:
            raise BadValue(
                f"tensor {index} is inside the model; to read it after invoke(), "
                "pass experimental_preserve_all_tensors=True"
            )
        return self.arrays[index]

    def set(self, index: int, value: Any) -> None:
        tensor, array, value = self.tensor(index), self.array(index), np.asarray(value)
        if tensor.is_constant:
            raise BadValue(f"cannot set tensor {index}, which is a constant")
        if value.dtype != array.dtype or value.shape != array.shape:
            raise BadValue(f"cannot set {tensor} from an array of {value.dtype}{list(value.shape)}")
        array[...] = value

    def resize(self, index: int, size: Any, strict: bool) -> None:
        if np.ndim(size) != 1:
            raise BadValue(f"a shape is a list of sizes, not {size!r}")
        tensor = next((each for each in self.graph.inputs if each.index == index), None)
        if tensor is None:
            raise NotRunnable(f"tensor {index} is not an input")
        shape, allowed = tuple(map(int, size)), tensor.shape_signature or tensor.shape
        if shape == tensor.shape:
            return
        with _raising(NotRunnable):
            check_shape(shape, tensor.dtype.itemsize)
        if strict and not tensor.allows(shape):
            raise NotRunnable(
                f"only the -1 in {list(allowed)} may change, and not to {list(shape)}"
            )
        tensor.shape, self.network = shape, None
        self.arrays.pop(index, None)

    def allocate(self, network: Network) -> None:
        network.plan()  # a load passes over stored sizes that cannot run, and this must not
        ends = zip(self.graph.outputs + self.graph.inputs, network.outputs + network.inputs)
        self.arrays = {t.index: np.zeros(sized.shape, t.dtype) for t, sized in ends}
        self.arrays |= {t.index: network.variable(t) for t in self.graph.tensors if t.is_variable}
        self.network = network
        self.reset()

    def reset(self) -> None:
        """As in LiteRT, resource variables keep their values."""
        if self.network:
            self.network.reset([tensor for tensor in self.graph.tensors if tensor.is_variable])

    def invoke(self, keep_all: bool) -> None:
        if self.network is None:
            raise NotRunnable(f"the model is not ready; {UNALLOCATED}")
        inputs = [self.arrays[tensor.index] for tensor in self.graph.inputs]
        try:
            outputs = self._run_keeping_all(inputs) if keep_all else self.network.run(*inputs)
        except Error as error:
            raise NotRunnable(str(error)) from None
        for tensor, array in zip(self.graph.outputs, outputs):
            if not tensor.is_variable:
                self.arrays[tensor.index] = array

    def _run_keeping_all(self, inputs: list[Array]) -> list[Array]:
        assert self.network
        record = Record(every_layer=True)
        outputs = self.network.observe(inputs, record)
        found = [pair for layer, got in record.layer_outputs for pair in zip(layer.outputs, got)]
        found += [(tensor, tensor.data) for tensor in self.network.plan().stage.folded]
        own = {(tensor.index, tensor.name) for tensor in self.graph.tensors}
        self.arrays |= {t.index: array for t, array in found if (t.index, t.name) in own}
        return outputs


class Interpreter:
    """Takes LiteRT's arguments, and also `backend` and `exact` as `armrun.load` does."""

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: enum.Enum = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        *,
        backend: str = backends.DEFAULT,
        exact: bool = False,
    ) -> None:
        if bool(model_path) == bool(model_content):
            raise BadValue("give either `model_path` or `model_content`")
        if experimental_delegates:
            raise BadValue("armrun takes no delegates; choose with `backend=` instead")
        if num_threads is not None and (not isinstance(num_threads, int) or num_threads < 1):
            raise BadValue(f"num_threads must be an int of 1 or more, not {num_threads!r}")
        resolver = getattr(experimental_op_resolver_type, "name", None)
        if resolver not in OpResolverType.__members__:
            raise BadValue(f"{experimental_op_resolver_type!r} is not an OpResolverType")
        with _raising(BadValue):
            self._backend = backends.parse_names(backend)
            if model_path:
                path = Path(model_path)
                self._model = tflite.read(sources.read_bytes(path), path.stem)
            else:
                self._model = tflite.read(bytes(memoryview(model_content or b"")), "model")
        self._threads, self._exact = num_threads or 1, exact or resolver == "BUILTIN_REF"
        self._keep_all = experimental_preserve_all_tensors
        self._subgraphs = [_Subgraph(graph) for graph in self._model.graphs]
        self._main = self._subgraphs[0]
        self._first: Network | None = None  # later ones share its variables
        self._loans: WeakSet[_Loan] = WeakSet()

    def _allocate(self, subgraph: _Subgraph, signature: str | None) -> None:
        if subgraph.network:
            return
        with _raising(NotRunnable):
            if self._first:
                network = self._first.with_signature(signature)
            else:
                options: Details = {"threads": self._threads, "exact": self._exact}
                network = Network(self._model, self._backend, signature=signature, **options)
                warn_of_fallbacks(network)
            subgraph.allocate(network)
        self._first = self._first or network

    def _check_loans(self) -> None:
        if self._loans:
            raise NotRunnable(
                "there is a reference to internal data: keep the function that tensor() returns, "
                "and not the array that it gives"
            )

    def _subgraph(self, index: int) -> _Subgraph:
        if not 0 <= index < len(self._subgraphs):
            raise BadValue(f"there is no subgraph {index}; the model has {len(self._subgraphs)}")
        return self._subgraphs[index]

    def allocate_tensors(self) -> None:
        self._check_loans()
        self._allocate(self._main, None)

    def resize_tensor_input(self, input_index: int, tensor_size: Any, strict: bool = False) -> None:
        self._check_loans()
        self._main.resize(input_index, tensor_size, strict)

    def invoke(self) -> None:
        self._check_loans()
        self._main.invoke(self._keep_all)

    def reset_all_variables(self) -> None:
        self._main.reset()

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        self._main.set(tensor_index, value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        return self._subgraph(subgraph_index).array(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives a view of the tensor. No view may be held across `invoke`."""

        def view() -> Array:
            loan = _Loan(self._main.array(tensor_index))
            self._loans.add(loan)
            return np.asarray(loan)

        return view

    def num_subgraphs(self) -> int:
        return len(self._subgraphs)

    def get_input_details(self) -> list[Details]:
        return [self._main.details(tensor) for tensor in self._main.graph.inputs]

    def get_output_details(self) -> list[Details]:
        return [self._main.details(tensor) for tensor in self._main.graph.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        subgraph = self._subgraph(subgraph_index)
        return [subgraph.details(tensor) for tensor in subgraph.graph.tensors]

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": sorted(signature.inputs), "outputs": sorted(signature.outputs)}
            for key, signature in sorted(self._model.signatures.items())
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        known = list(self._model.signatures)
        key = known[0] if signature_key is None and len(known) == 1 else signature_key
        if key is None or key not in known:
            raise BadValue(f"signature_key must be one of {known}, not {signature_key!r}")
        return SignatureRunner(self, key)


class SignatureRunner:
    """Runs a signature on arrays given by name, and resizes its inputs to fit them."""

    def __init__(self, interpreter: Interpreter, signature_key: str) -> None:
        self._interpreter, self._key = interpreter, signature_key
        signature = interpreter._model.signatures[signature_key]
        self._subgraph = interpreter._subgraphs[interpreter._model.graphs.index(signature.graph)]
        self._inputs = dict(sorted(signature.inputs.items()))
        self._outputs = dict(sorted(signature.outputs.items()))

    def __call__(self, /, **arrays: Array) -> dict[str, Array]:
        if arrays.keys() != self._inputs.keys():
            raise BadValue(f"the inputs are {list(self._inputs)}, not {list(arrays)}")
        subgraph = self._subgraph
        for name, array in arrays.items():
            subgraph.resize(self._inputs[name].index, np.shape(array), strict=False)
        self._interpreter._allocate(subgraph, self._key)
        for name, array in arrays.items():
            subgraph.set(self._inputs[name].index, array)
        subgraph.invoke(self._interpreter._keep_all)
        return {name: subgraph.array(t.index).copy() for name, t in self._outputs.items()}

    def get_input_details(self) -> dict[str, Details]:
        return {name: self._subgraph.details(tensor) for name, tensor in self._inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        return {name: self._subgraph.details(tensor) for name, tensor in self._outputs.items()}
