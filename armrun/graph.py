"""The graph that every reader makes and every backend runs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, reduce
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np

from armrun.errors import DataDependent, Error

if TYPE_CHECKING:  # `typing` has it from Python 3.11
    from typing_extensions import dataclass_transform as dataclass_transform
else:

    def dataclass_transform(**_: Any) -> Any:
        return lambda decorated: decorated


Shape = tuple[int, ...]
Array = np.ndarray[Any, np.dtype[Any]]
DType = np.dtype[Any]
# NumPy takes microseconds to name a type, and checks word their messages before they fail.
type_name: Callable[[DType], str] = cache(str)
# Types of less than a byte, with their ranges. In `data`, each such value has a byte of its own.
SUB_BYTE = {"int4": (-8, 7), "int2": (-2, 1), "uint4": (0, 15)}
# What ONNX nodes are like, where it matters to the tools and capitals alone do not say it.
KINDS = {"ArgMax": "ARG_MAX", "Gemm": "FULLY_CONNECTED", "Sigmoid": "LOGISTIC"}
KINDS |= {"QuantizeLinear": "QUANTIZE", "DequantizeLinear": "DEQUANTIZE"}
KINDS |= {"LogSoftmax": "LOG_SOFTMAX", "Flatten": "RESHAPE", "Identity": "RESHAPE"}


@dataclass(frozen=True, eq=False)
class Quantization:
    """real = scale * (stored - zero point), with one pair per tensor or per index of `axis`.

    A block-quantized matrix has the pair (1, 0), and a scale for each equal part of each row.
    """

    scales: Array  # float32
    zero_points: Array  # int64, as many as scales
    axis: int = 0
    block_scales: Array | None = None  # float16 [rows, blocks]

    @staticmethod
    def of(scales: Any, zero_points: Any = 0, axis: int = 0) -> Quantization:
        scales = np.array(scales, np.float32, ndmin=1)
        return Quantization(scales, np.zeros(scales.shape, np.int64) + zero_points, axis)


class Shaped:
    shape: Shape
    dtype: DType

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass(eq=False, repr=False)
class Tensor(Shaped):
    """An edge of the graph. Tensors compare by identity."""

    name: str
    shape: Shape
    dtype: DType
    quantization: Quantization | None = None
    data: Array | None = None  # a constant's values, or a variable's first values if it has any
    shape_signature: Shape | None = None  # -1 where a size may change
    is_variable: bool = False  # keeps its value from one run to the next
    index: int = -1  # its place in the file's subgraph
    sub_byte: str | None = None  # its true type, if that is one of SUB_BYTE
    is_bfloat16: bool = False  # it holds such values as float32
    size_names: tuple[str, ...] = ()  # by axis, where an ONNX file names its dynamic sizes

    @property
    def type_name(self) -> str:
        return "bfloat16" if self.is_bfloat16 else self.sub_byte or self.dtype.name

    @property
    def is_constant(self) -> bool:
        return self.data is not None and not self.is_variable

    @property
    def is_quantized(self) -> bool:
        return self.quantization is not None and self.dtype.kind in "iu"

    @property
    def is_scaled(self) -> bool:
        """Whether arithmetic heeds its quantization. That of wider integers is ignored."""
        return self.is_quantized and self.dtype.itemsize <= 2

    @property
    def scale(self) -> float:
        """The first scale, or 0.0 when the tensor is not quantized."""
        return float(self.quantization.scales[0]) if self.quantization else 0.0

    @property
    def zero_point(self) -> int:
        return int(self.quantization.zero_points[0]) if self.quantization else 0

    @property
    def scales(self) -> Array:
        if self.quantization is None:
            raise Error(f"tensor {self.name!r} is {self.dtype} but has no quantization")
        return self.quantization.scales

    @property
    def block_scales(self) -> Array | None:
        return self.quantization.block_scales if self.quantization else None

    @property
    def block_size(self) -> int:
        """How many values share a scale, or 0 when the tensor is not block-quantized."""
        return 0 if self.block_scales is None else self.shape[1] // self.block_scales.shape[1]

    @property
    def bits(self) -> int:
        return int(self.sub_byte[-1]) if self.sub_byte else 8 * self.dtype.itemsize

    def packed(self, bits: int) -> Array:
        """A constant's values in `bits` each, as flat bytes that fill from their low end."""
        values = np.asarray(self.data, self.dtype).reshape(-1).view(np.uint8) & (2**bits - 1)
        groups = np.pad(values, (0, -self.size % (8 // bits))).reshape(-1, 8 // bits).T
        return reduce(np.bitwise_or, (part << bits * at for at, part in enumerate(groups)))

    @property
    def values(self) -> Array:
        """The data of a tensor that decides a shape. Asking is how an operator says so."""
        if (data := self.data) is None or self.is_variable:
            raise DataDependent(f"its shape depends on the values of {self.name!r}", self)
        return data

    def allows(self, shape: Shape) -> bool:
        """Whether an input may have this shape."""
        allowed = self.shape_signature or self.shape
        fits = len(shape) == len(allowed) and all(a in (n, -1) for n, a in zip(shape, allowed))
        return fits or shape == self.shape

    def __repr__(self) -> str:
        return f"{self.name}: {type_name(self.dtype)}{list(self.shape)}"


class Packed(Tensor):
    """A sub-byte constant that stays as its file stores it. Each read of `data` unpacks it anew.

    So ask `is_constant`, and not whether `data` is None.
    """

    stored: Array | None  # as `packed` gives it, until `data` is assigned

    @property
    def data(self) -> Array | None:
        if self.stored is None:
            return self._assigned
        return unpack(self.stored, self.bits, self.dtype)[: self.size].reshape(self.shape)

    @data.setter
    def data(self, values: Array | None) -> None:
        self._assigned, self.stored = values, None

    @property
    def is_constant(self) -> bool:
        return self.stored is not None or super().is_constant

    def packed(self, bits: int) -> Array:
        return super().packed(bits) if self.stored is None or bits != self.bits else self.stored


def unpack(packed: Array, bits: int, dtype: DType) -> Array:
    """Flat values, from each byte's low end. The shift right extends a sign."""
    parts = [packed.view(dtype) << left >> (8 - bits) for left in range(8 - bits, -1, -bits)]
    return np.stack(parts, axis=1).ravel()


def broadcast(*shapes: Shape) -> Shape:
    result: list[int] = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        distinct = set(sizes) - {1} or {1}
        if len(distinct) > 1:
            listed = " and ".join(str(list(shape)) for shape in shapes)
            raise Error(f"shapes {listed} do not broadcast")
        result += distinct
    return tuple(reversed(result))


def replaced(shape: Shape, axis: int, *sizes: int) -> Shape:
    """The shape with one axis exchanged for any number of others."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def placeholder(tensor: Tensor, shape: Shape | None = None) -> Tensor:
    """A copy that has no values."""
    shape = tensor.shape if shape is None else shape
    kept = tensor.quantization, None, tensor.shape_signature, False, tensor.index, tensor.sub_byte
    return Tensor(tensor.name, shape, tensor.dtype, *kept, tensor.is_bfloat16, tensor.size_names)


def with_named_sizes(inputs: Sequence[Tensor], shapes: Mapping[str, Any]) -> dict[str, Any]:
    """Shapes by input. A size that ONNX names is set by its name, or by one input that has it."""
    names = {name for x in inputs for name in x.size_names if name} - {x.name for x in inputs}
    given = {key: shape for key, shape in shapes.items() if key not in names or np.size(shape) != 1}
    pairs = (pair for x in inputs for pair in zip(x.size_names, given.get(x.name, ())))
    sizes = {name: n for name, n in pairs if name}
    sizes |= {name: np.ravel(shapes[name]).item() for name in shapes.keys() - given.keys()}
    sized = (x for x in inputs if sizes.keys() & x.size_names)
    return {x.name: tuple(map(sizes.get, x.size_names, x.shape)) for x in sized} | given


def bound(tensor: Tensor, array: Array) -> Tensor:
    """A copy that is a constant."""
    constant = placeholder(tensor, array.shape)
    constant.data = array
    return constant


class State(dict[Tensor, Array]):
    """The values of variables. Each gets its first values when it is first asked for."""

    def __missing__(self, variable: Tensor) -> Array:
        self[variable] = np.empty(variable.shape, variable.dtype)
        self.reset(variable)
        return self[variable]

    def reset(self, variable: Tensor) -> None:
        """In place, because running programs hold the array's address."""
        zero = variable.zero_point if variable.dtype == np.int8 else 0
        self[variable][...] = np.array(zero) if variable.data is None else variable.data


@dataclass(eq=False, repr=False)
class Layer:
    """One use of an operator. An optional input that is left out is None."""

    name: str
    operator: Any  # an `ops.Operator`, which is defined above this module
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    intermediates: list[Tensor] = field(default_factory=list)  # they only carry quantization
    index: int = -1  # its place in the file's subgraph

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def key(self) -> tuple[int, str, str]:
        """The same for the copies of a layer that an unrolled loop or a new shape makes."""
        return self.index, self.name, self.operator.name

    @property
    def kind(self) -> str:
        """Its operator's name in capitals or, for an ONNX node, that of one like it."""
        return KINDS.get(self.operator.name, self.operator.name.upper())

    @property
    def given_inputs(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor is not None]

    @property
    def subgraphs(self) -> list[Graph]:
        """The graphs among its operator's options."""
        options = (x if isinstance(x, tuple) else (x,) for x in vars(self.operator).values())
        return [value for values in options for value in values if isinstance(value, Graph)]

    def input(self, position: int = 0) -> Tensor:
        """An input that must be present."""
        tensor = self.inputs[position] if position < len(self.inputs) else None
        if tensor is None:
            raise Error(f"input {position} is missing")
        return tensor

    def __repr__(self) -> str:
        return f"layer {self.index} ({self.operator.name})"


@dataclass(eq=False)
class Graph:
    """Layers in an order in which they can run."""

    name: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    layers: list[Layer]
    tensors: list[Tensor] = field(default_factory=list)  # by index, if it is from a .tflite file

    def walk(self) -> Iterator[Layer]:
        """Its layers, and then those of every graph that they call, each once."""
        return (layer for graph in with_subgraphs([self]) for layer in graph.layers)

    def free_tensors(self) -> list[Tensor]:
        """What it reads or gives that is neither a constant nor made by one of its layers."""
        made = {tensor for layer in self.layers for tensor in layer.outputs}
        read = [tensor for layer in self.layers for tensor in layer.given_inputs] + self.outputs
        return [t for t in dict.fromkeys(read) if t not in made and not t.is_constant]


def with_subgraphs(graphs: Sequence[Graph]) -> list[Graph]:
    """These graphs, and then all others that they call."""
    found, seen = list(graphs), set(graphs)
    for graph in found:
        for called in (called for layer in graph.layers for called in layer.subgraphs):
            if called not in seen:
                seen.add(called)
                found.append(called)
    return found


def needed(layers: Sequence[Layer], outputs: Sequence[Tensor]) -> list[Layer]:
    """The layers that lead to the outputs or touch a variable."""
    wanted, kept = set(outputs), []
    for layer in reversed(layers):
        inputs = layer.given_inputs
        if not wanted.isdisjoint(layer.outputs) or any(tensor.is_variable for tensor in inputs):
            wanted.update(inputs)
            kept.append(layer)
    return kept[::-1]


def map_graphs(change: Callable[[Graph], Any], option: Any) -> Any:
    """An option's value, with `change` applied to the graph or graphs that it may hold."""
    if isinstance(option, tuple):
        return tuple(map_graphs(change, item) for item in option)
    return change(option) if isinstance(option, Graph) else option


@dataclass(eq=False)
class Signature:
    """A named entry point, with its own names for a graph's inputs and outputs."""

    graph: Graph
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


@dataclass(eq=False)
class Model:
    """What a file holds. The first graph is the main one."""

    name: str
    graphs: list[Graph]
    signatures: dict[str, Signature] = field(default_factory=dict)
    metadata: dict[str, bytes] = field(default_factory=dict)
    description: str = ""
    content: Any = None  # the bytes of the .tflite or .onnx file that it was read from, if any
    bundle: Any = None  # the .litertlm `Bundle` that holds that file, if any
    compiled: Any = None  # the `CompiledFile` that it is the source of, if any
    format: str = "tflite"  # of `content`, or "onnx"

    def entry_point(self, signature: str | None) -> tuple[Graph, list[Tensor], list[Tensor]]:
        """A signature's graph, or the first, with its inputs and outputs as callers name them."""
        if signature is not None and signature not in self.signatures:
            known = ", ".join(self.signatures) or "none"
            raise Error(f"it has no signature {signature!r}; it has {known}")

        def renamed(tensors: list[Tensor], named: dict[str, Tensor]) -> list[Tensor]:
            names = {tensor: name for name, tensor in named.items()}
            return [replace(placeholder(x), name=names.get(x, x.name)) for x in tensors]

        way = Signature(self.graphs[0], {}, {}) if signature is None else self.signatures[signature]
        graph = way.graph
        return graph, renamed(graph.inputs, way.inputs), renamed(graph.outputs, way.outputs)
