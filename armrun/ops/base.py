"""What an operator is, and the registry of them."""

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NewType, Protocol, TypeVar, get_args, get_type_hints

import numpy as np

from armrun.errors import Error, require
from armrun.graph import Array, Graph, Layer, Shape, Tensor, dataclass_transform
from armrun.ops import check

ACTIVATIONS = ("none", "relu", "relu_n1_to_1", "relu6", "tanh", "sign_bit")
TYPE_NAMES = ("float32", "float16", "int32", "uint8", "int64")  # in the schema's order
PADDINGS = ("same", "valid")
Int64 = NewType("Int64", int)  # an option that needs more than 32 bits
OPERATORS: "dict[str, type[Operator]]" = {}


def option(default: Any, *stored_as: str, choices: Sequence[str] = ()) -> Any:
    """An option that the schema stores under other names, or as an index into `choices`.

    A tuple has one name for each element. Other options are stored under their own name in
    CamelCase.
    """
    return dataclasses.field(default=default, metadata={"stored_as": stored_as, "choices": choices})


def activation_option(default: str = "none") -> Any:
    return option(default, "FusedActivationFunction", choices=ACTIVATIONS)


@dataclass(frozen=True)
class Parameter:
    """A weight tensor that a YAML layer gets by its sizes, from a file or from the seed."""

    shape: Shape
    fan_in: int = 0  # how many of its values meet in one sum; 0 for a bias
    role: str = "weights"  # or "bias", "gain" (near 1), "slope" (near 0.25) or "state"
    values: Array | None = None  # for an input that is computed, not learnt: it stays as it is


class Operator:
    """A kind of layer. Its dataclass fields are its options.

    A subclass defines three methods. Each takes the layer and then one argument for each input,
    and returns one result, or a list of them for several outputs:

    shapes(layer, *tensors)       checks the inputs and gives the output's shape
    reference(layer, *arrays)     the definition, in NumPy; `lower` may call it to fill a table
    lower(build, layer, *views)   the same in primitives; the result is stored as the output's type

    The arguments of `reference` name the inputs, for YAML keys and for messages. One that defaults
    to None is optional. A class with too many inputs for that sets `input_names` and
    `required_inputs` itself. An input that is a variable is updated in place, by both `reference`
    and `lower`.
    """

    name: ClassVar[str]
    options_table: ClassVar[str | None] = None  # in the TFLite schema
    origin: ClassVar[str] = "builtin"  # or TFLite's "custom", or "armrun" if TFLite lacks it
    # One that is not registered takes whatever inputs it is given.
    input_names: ClassVar[tuple[str, ...]] = ("inputs",)
    required_inputs: ClassVar[frozenset[str]] = frozenset()
    is_variadic: ClassVar[bool] = True  # the last name stands for any number of inputs
    # Outputs have the quantization of the data that goes in, and calibration must keep it so.
    keeps_quantization: ClassVar[bool] = False
    # `shapes` gives upper bounds. `reference` gives the true sizes, and `lower` gives full-size
    # results and then one int32 scalar: how much of their first axis is in use.
    counts_outputs: ClassVar[bool] = False
    # It meets float16 tensors as they are. Other operators meet float32 ones; see evaluate.py.
    takes_float16: ClassVar[bool] = False
    takes_blocks: ClassVar[bool] = False  # its second input may be block-quantized
    # For each output: its type, the position of the input whose type it has, or the option that
    # names it. Where more decides that, a class overrides `dtypes` and `output_count`.
    output_types: ClassVar[Any] = (0,)

    shapes: Callable[..., Any]
    reference: Callable[..., Any]
    lower: Callable[..., Any]

    def dtypes(self, layer: Layer) -> Any:
        """The output's type, or a list of types. One type serves all outputs."""
        named = (np.dtype(getattr(self, x)) if type(x) is str else x for x in self.output_types)
        return [layer.input(x).dtype if type(x) is int else x for x in named]

    def output_count(self, layer: Layer) -> int:
        """How many outputs a layer has. Only the layer's inputs are known yet."""
        return len(self.output_types)

    def parameters(self, *inputs: Any, **sizes: Any) -> dict[str, Parameter]:
        """The weights of a YAML layer, by input name. Keyword-only arguments are YAML keys."""
        return {}

    def packed_bits(self, layer: Layer) -> int:
        """If not 0, `lower` gets its second input as `Tensor.packed` gives it for these bits."""
        return 0

    def multiply_adds(self, layer: Layer) -> int:
        return 0

    def arguments(self, values: Sequence[Any]) -> list[Any]:
        """One value for each named input, or an error that names what is missing."""
        names, given = self.input_names, list(values)
        if self.is_variadic:
            names = names[:-1] + names[-1:] * (len(given) - len(names) + 1)
        while len(given) > len(names) and given[-1] is None:
            given.pop()
        if len(given) > len(names):
            raise Error(f"it has {len(given)} inputs, and takes at most {len(names)}")
        given += [None] * (len(names) - len(given))
        for name, value in zip(names, given):
            if value is None and name in self.required_inputs:
                raise Error(f"its input {name!r} is missing")
        return given

    def named(self, values: Sequence[Any]) -> dict[str, Any]:
        """The inputs that are present, by name."""
        pairs = zip(self.input_names, self.arguments(values))
        return {name: value for name, value in pairs if value is not None}


class Specializer(Protocol):
    """What an operator's `expand` may ask of compiler/specialize.py, which explains each."""

    resources: dict[Any, Any]
    layers: list[Layer]
    visited: int

    def inline(self, graph: Graph, arguments: Sequence[Tensor]) -> list[Tensor]: ...
    def nested(self, graph: Graph, arguments: Sequence[Tensor], is_loop: bool = False) -> Graph: ...
    def keep(self, layer: Layer) -> list[Tensor]: ...
    def add(self, layer: Layer) -> list[Tensor]: ...


class Control(Operator):
    """Hands tensors on, to subgraphs and variables that have their own types."""

    takes_float16 = True


Kind = TypeVar("Kind", bound=type[Operator])


@dataclass_transform()
def operator(
    name: str, options: str | None = None, origin: str = "builtin"
) -> Callable[[Kind], Kind]:
    """Registers an operator under its TFLite name, with the name of its options table."""

    def register(kind: Kind) -> Kind:
        dataclass(eq=False, repr=False)(kind)
        inputs = list(inspect.signature(kind.reference).parameters.values())[2:]
        kind.name, kind.options_table, kind.origin = name, options, origin
        kind.is_variadic = False
        if "input_names" not in vars(kind):
            kind.input_names = tuple(each.name for each in inputs)
            kind.required_inputs = frozenset(i.name for i in inputs if i.default is not None)
            kind.is_variadic = any(each.kind == each.VAR_POSITIONAL for each in inputs)
        OPERATORS[name] = kind
        return kind

    return register


def variant(base: type[Operator], name: str, options: str | None = None, **attributes: Any) -> None:
    """Registers an operator that differs from `base` only in these class attributes."""
    kind = type(name.title().replace("_", ""), (base,), attributes)
    operator(name, options, attributes.get("origin", "builtin"))(kind)
    globals()[kind.__name__] = kind  # where pickle looks for it


def results(returned: Any) -> list[Any]:
    """What one of an operator's methods returned, as one item for each output."""
    return returned if isinstance(returned, list) else [returned]


def integers(tensor: Tensor, count: int | None = None, types: Any = check.INDEX_TYPES) -> list[int]:
    """The values of a tensor of sizes or axes."""
    check.size(tensor, tensor.size if count is None else count, *types)
    return tensor.values.ravel().tolist()


class MapOptions(Operator):
    """A custom operator with its fields in a FlexBuffer map. A missing one keeps its default."""

    optional_keys: ClassVar[tuple[str, ...] | None] = None  # if not all may be missing

    @classmethod
    def from_custom(cls: Any, data: bytes) -> Operator:
        from flatbuffers import flexbuffers

        options, hints = {}, get_type_hints(cls)
        for field in dataclasses.fields(cls):
            try:
                stored = (flexbuffers.GetRoot(data).AsMap if data else {})[field.name]
            except KeyError:
                may_lack = cls.optional_keys is None or field.name in cls.optional_keys
                require(may_lack, f"its option {field.name} is missing")
                continue
            kind, *_ = get_args(hints[field.name]) or [hints[field.name]]
            options[field.name] = getattr(stored, f"As{kind.__name__.title()}")
        return cls(**options)

    def to_custom(self: Any) -> bytes:
        from flatbuffers import flexbuffers

        given = {key: value for key, value in vars(self).items() if value is not None}
        return bytes(flexbuffers.Dumps(given))
