"""A stand-in for `tflite_runtime.interpreter`, with its arguments, keys and exception types."""

import enum
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np

from armrun import backends
from armrun.errors import Error, require
from armrun.formats import sources, tflite
from armrun.graph import Array, Graph, Tensor
from armrun.limits import check_shape
from armrun.network import Network, warn_of_fallbacks

Details = dict[str, Any]
UNALLOCATED = "call allocate_tensors() first"
# XNNPACK packs these layers' constants once, so a script's later `set_tensor` does not reach them.
PACKING = ("CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV", "BATCH_MATMUL", "DEQUANTIZE", "DENSIFY")
PACKED = "set it before allocate_tensors(), or use OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES"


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


class Delegate:
    def __init__(self, library: str, options: object = None) -> None:
        raise BadValue(f"armrun cannot load the delegate {library}; choose with `backend=` instead")


def load_delegate(library: str, options: object = None) -> Delegate:
    return Delegate(library, options)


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

    def __init__(self, graph: Graph, keep_all: bool) -> None:
        self.graph, self.keep_all = graph, keep_all
        self.network: Network | None = None  # None until it is allocated
        self.is_stale = False  # a constant was set after the network was compiled
        self.arrays: dict[int, Array] = {}
        self.unused: dict[int, Array] = {}  # weights that were set after they were packed

    @property
    def results(self) -> list[Tensor]:
        """What a run gives back. An inner tensor is preserved by making it an output."""
        layers = [layer for layer in self.graph.layers if layer.operator.name != "VAR_HANDLE"]
        inner = [tensor for layer in layers if self.keep_all for tensor in layer.outputs]
        outputs = set(self.graph.outputs)
        return self.graph.outputs + [tensor for tensor in inner if tensor not in outputs]

    def swap(self, old: Tensor, **changes: Any) -> None:
        """Makes a new graph, because compiled plans hold the old one and its arrays."""
        graph, new = self.graph, replace(old, **changes)

        def swapped(tensors: list[Any]) -> list[Any]:
            return [new if tensor is old else tensor for tensor in tensors]

        layers = [replace(layer, inputs=swapped(layer.inputs)) for layer in graph.layers]
        outputs, tensors = swapped(graph.outputs), swapped(graph.tensors)
        self.graph = replace(graph, layers=layers, outputs=outputs, tensors=tensors)
        self.is_stale = True

    def tensor(self, index: int) -> Tensor:
        if not 0 <= index < len(self.graph.tensors):
            raise BadValue(f"there is no tensor {index}; the last is {len(self.graph.tensors) - 1}")
        return self.graph.tensors[index]

    def details(self, tensor: Tensor, compress: bool) -> Details:
        shape = self.arrays[tensor.index].shape if tensor.index in self.arrays else tensor.shape
        quantization = tensor.quantization
        scales = np.array(quantization.scales if quantization else [], np.float32)
        if tensor.block_scales is not None:
            quantization, scales = None, tensor.block_scales.flatten()
        is_plain = quantization and quantization.scales.size == 1
        zero_points = np.array(quantization.zero_points if quantization else [], np.int32)
        if compress and np.all(zero_points == zero_points[:1]):
            zero_points = zero_points[:1]
        return {
            "name": tensor.name,
            "index": tensor.index,
            "shape": np.array(shape, np.int32),
            "shape_signature": np.array(tensor.shape_signature or shape, np.int32),
            "dtype": tensor.dtype.type,
            "quantization": (tensor.scale, tensor.zero_point) if is_plain else (0.0, 0),
            "quantization_parameters": {
                "scales": scales,
                "zero_points": zero_points,
                "quantized_dimension": quantization.axis if quantization else 0,
                "block_size": tensor.block_size,
            },
            "sparsity_parameters": {},
        }

    def array(self, index: int) -> Array:
        tensor = self.tensor(index)
        if tensor.is_constant:
            return self.unused.get(index, tensor.values)
        if self.network is None:
            raise BadValue(f"tensor {index} has no memory; {UNALLOCATED}, or run its signature")
        if index not in self.arrays:
            advice = "to read it after invoke(), pass experimental_preserve_all_tensors=True"
            raise BadValue(f"tensor {index} is inside the model; {advice}")
        return self.arrays[index]

    def set(self, index: int, value: Any, is_packed: bool = False) -> None:
        tensor, array, value = self.tensor(index), self.array(index), np.asarray(value)
        if value.dtype != array.dtype or value.shape != array.shape:
            raise BadValue(f"cannot set {tensor} from an array of {value.dtype}{list(value.shape)}")
        if tensor.is_constant:
            scalings = (each.quantization for each in self.graph.tensors if each.quantization)
            if any(np.may_share_memory(each.block_scales, array) for each in scalings):
                raise BadValue(f"{tensor} holds the scales of block weights, which cannot be set")
            data = value.copy()
            data.flags.writeable = False  # like the file's own, since `tensor()` lends it out
            readers = (layer.kind for layer in self.graph.layers if tensor in layer.inputs)
            if not (is_packed and any(kind.endswith(PACKING) for kind in readers)):
                return self.swap(tensor, data=data)
            self.unused[index] = data
            warnings.warn(f"as in LiteRT, {tensor} keeps its packed values; {PACKED}", stacklevel=3)
        else:
            array[...] = value

    def resize(self, index: int, size: Any, strict: bool) -> None:
        if np.ndim(size) != 1:
            raise BadValue(f"a shape is a list of sizes, not {size!r}")
        shape = tuple(map(int, size))
        with _raising(NotRunnable):
            tensor = self.tensor(index)
            if shape == self.arrays.get(index, tensor).shape:
                return
            require(not tensor.is_constant, f"tensor {index} is a constant, and cannot be resized")
            check_shape(shape, tensor.dtype.itemsize)
            if strict and not tensor.allows(shape):
                allowed = list(tensor.shape_signature or tensor.shape)
                raise Error(f"only the -1 in {allowed} may change, and not to {list(shape)}")
        if tensor in self.graph.inputs:
            tensor.shape = shape
        elif tensor.is_variable:
            self.swap(tensor, shape=shape, data=None)
        # Any other has this shape only until it is allocated, when the inputs decide.
        self.arrays[index], self.network = np.broadcast_to(0, shape), None

    def allocate(self, network: Network) -> None:
        ends = [(tensor, tensor) for tensor in self.graph.tensors if self.keep_all]
        ends += zip(self.results + self.graph.inputs, network.outputs + network.inputs)
        self.arrays = {t.index: np.zeros(s.shape, t.dtype) for t, s in ends if not t.is_constant}
        self.arrays |= {t.index: network.variable(t) for t in self.graph.tensors if t.is_variable}
        self.network, self._results = network, self.results
        self.reset()

    def reset(self) -> None:
        """As in LiteRT, resource variables keep their values."""
        if self.network:
            self.network.reset([tensor for tensor in self.graph.tensors if tensor.is_variable])

    def invoke(self) -> None:
        if self.network is None:
            raise NotRunnable(f"the model is not ready; {UNALLOCATED}")
        try:
            outputs = self.network.run(*[self.arrays[t.index] for t in self.graph.inputs])
        except Error as error:
            raise NotRunnable(str(error)) from None
        for tensor, array in zip(self._results, outputs):
            if not tensor.is_variable:
                self.arrays[tensor.index] = array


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
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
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
                self._model = tflite.read(sources.read_bytes(path, is_tflite=True), path.stem)
            else:
                self._model = tflite.read(bytes(memoryview(model_content or b"")), "model")
        self._threads, self._exact = num_threads or 1, exact or resolver == "BUILTIN_REF"
        self._packs = resolver in ("AUTO", "BUILTIN") and not experimental_preserve_all_tensors
        self._compress = experimental_compress_quantization_zero_points
        graphs = self._model.graphs
        self._subgraphs = [_Subgraph(graph, experimental_preserve_all_tensors) for graph in graphs]
        self._entries = {key: graphs.index(s.graph) for key, s in self._model.signatures.items()}
        self._main = self._subgraphs[0]
        self._first: Network | None = None  # later ones share its variables
        self._loans: WeakSet[_Loan] = WeakSet()

    @property
    def experimental_compress_quantization_zero_points(self) -> bool:
        return self._compress

    def _compile(self, subgraph: _Subgraph, signature: str | None) -> Network:
        model, at = self._model, self._subgraphs.index(subgraph)
        if subgraph.is_stale or subgraph.keep_all:
            model.graphs[at] = replace(subgraph.graph, outputs=subgraph.results)
            model.content = None
            for key, entry in self._entries.items():
                model.signatures[key].graph = model.graphs[entry]
            if self._backend == ["litert"]:  # it runs a file, which has to be written again
                self._first = None
        with _raising(NotRunnable):
            if self._first:
                network = self._first.with_signature(signature)
            else:
                options: Details = {"threads": self._threads, "exact": self._exact}
                network = Network(model, self._backend, signature=signature, **options)
                warn_of_fallbacks(network)
            network.plan()  # a load passes over stored sizes that cannot run, and this must not
        self._first, subgraph.is_stale = self._first or network, False
        return network

    def _allocate(self, subgraph: _Subgraph, signature: str | None) -> None:
        if not subgraph.network:
            subgraph.allocate(self._compile(subgraph, signature))

    def _invoke(self, subgraph: _Subgraph, signature: str | None) -> None:
        if subgraph.network and subgraph.is_stale:
            subgraph.network = self._compile(subgraph, signature)
        subgraph.invoke()

    def _check_loans(self) -> None:
        if self._loans:
            advice = "keep the function that tensor() returns, and not the array that it gives"
            raise NotRunnable(f"there is a reference to internal data: {advice}")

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
        self._invoke(self._main, None)

    def reset_all_variables(self) -> None:
        self._main.reset()

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        self._main.set(tensor_index, value, self._packs and self._first is not None)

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
        return [self._get_tensor_details(tensor.index, 0) for tensor in self._main.graph.inputs]

    def get_output_details(self) -> list[Details]:
        return [self._get_tensor_details(tensor.index, 0) for tensor in self._main.graph.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        subgraph = self._subgraph(subgraph_index)
        return [subgraph.details(tensor, self._compress) for tensor in subgraph.graph.tensors]

    # LiteRT marks the next four as private, but its own tools and many scripts call them.
    def _get_tensor_details(self, tensor_index: int, subgraph_index: int) -> Details:
        subgraph = self._subgraph(subgraph_index)
        return subgraph.details(subgraph.tensor(tensor_index), self._compress)

    def _get_op_details(self, op_index: int) -> Details:
        if not 0 <= op_index < len(self._main.graph.layers):
            raise BadValue(f"there is no operator {op_index}")
        layer = self._main.graph.layers[op_index]
        inputs = [tensor.index if tensor else -1 for tensor in layer.inputs]
        return {
            "index": int(op_index),
            "op_name": layer.operator.name.partition(" on ")[0],
            "inputs": np.array(inputs, np.int32),
            "outputs": np.array([tensor.index for tensor in layer.outputs], np.int32),
            "operand_types": [tensor.dtype.type for tensor in layer.given_inputs],
            "result_types": [tensor.dtype.type for tensor in layer.outputs],
        }

    def _get_ops_details(self) -> list[Details]:
        return [self._get_op_details(index) for index in range(len(self._main.graph.layers))]

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        return {
            key: {
                side: {name: tensor.index for name, tensor in sorted(named.items())}
                for side, named in (("inputs", signature.inputs), ("outputs", signature.outputs))
            }
            for key, signature in sorted(self._model.signatures.items())
        }

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        full = self._get_full_signature_list().items()
        return {key: {side: list(named) for side, named in sides.items()} for key, sides in full}

    def get_signature_runner(self, signature_key: str | None = None) -> "SignatureRunner":
        known = list(self._model.signatures)
        key = known[0] if signature_key is None and len(known) == 1 else signature_key
        if key is None or key not in known:
            raise BadValue(f"signature_key must be one of {known}, not {signature_key!r}")
        return SignatureRunner(self, key)


class InterpreterWithCustomOps(Interpreter):
    def __init__(
        self, custom_op_registerers: Sequence[object] | None = None, **kwargs: Any
    ) -> None:
        if custom_op_registerers:
            raise BadValue("armrun cannot load custom operators; leave out custom_op_registerers")
        super().__init__(**kwargs)


class SignatureRunner:
    """Runs a signature on arrays given by name, and resizes its inputs to fit them."""

    def __init__(self, interpreter: Interpreter, signature_key: str) -> None:
        self._interpreter, self._key = interpreter, signature_key
        self._at = interpreter._entries[signature_key]
        self._inputs, self._outputs = interpreter._get_full_signature_list()[signature_key].values()

    def __call__(self, /, **arrays: Array) -> dict[str, Array]:
        if arrays.keys() != self._inputs.keys():
            raise BadValue(f"the inputs are {list(self._inputs)}, not {list(arrays)}")
        subgraph = self._interpreter._subgraphs[self._at]
        for name, array in arrays.items():
            subgraph.resize(self._inputs[name], np.shape(array), strict=False)
        self._interpreter._allocate(subgraph, self._key)
        for name, array in arrays.items():
            subgraph.set(self._inputs[name], array)
        self._interpreter._invoke(subgraph, self._key)
        return {name: subgraph.array(index).copy() for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, Details]:
        return self._details(self._inputs)

    def get_output_details(self) -> dict[str, Details]:
        return self._details(self._outputs)

    def _details(self, indices: dict[str, int]) -> dict[str, Details]:
        find = self._interpreter._get_tensor_details
        return {name: find(index, self._at) for name, index in indices.items()}
