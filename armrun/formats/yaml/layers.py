"""Makes one layer from its keys. An operator's keys all come from its class."""

import collections
import dataclasses
import functools
import inspect
import itertools
import re
import typing
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from armrun.compiler.graph_builder import Output, add_outputs
from armrun.errors import DataDependent, Error, require
from armrun.formats import quantized
from armrun.formats.topology import graph_fields
from armrun.formats.yaml import keys, tensors
from armrun.formats.yaml.blocks import COMMON_KEYS
from armrun.formats.yaml.document import Mapping
from armrun.graph import Array, Graph, Layer, Quantization, Tensor

PREVIOUS = "previous"
LAYER_KEYS = (*COMMON_KEYS, "outputs", "intermediates")
SHORT_KEYS = ("dtype", "scale", "zero_point")  # for a layer's outputs, unless they are options
MAX_OUTPUTS = 10_000
MOST_TRIES = 32
TYPE_COMPLAINT = re.compile(r"is \w+, and must be")


class Scope:
    """A graph's names, or those of one use of a block, which cannot see any outside it."""

    def __init__(self, prefix: str, inputs: dict[str, Tensor]) -> None:
        self.prefix = prefix  # what makes its names unique in the network
        self.tensors: dict[str, Tensor] = {}
        self.taken: set[str] = set()
        self.previous = list(inputs.values())[:1]
        self.counts: collections.Counter[str] = collections.Counter()
        self.later: set[str] = set()  # the names that its layers are given, for a better message
        for name, tensor in inputs.items():
            self.add(name, [tensor])

    def find(self, name: str) -> Tensor:
        if name == PREVIOUS:
            require(self.previous, "nothing comes before it; give it `inputs`")
            return self.previous[0]
        if name in self.tensors:
            return self.tensors[name]
        if name in self.later:
            raise Error(f"{name!r} has no result yet; a layer reads only what is listed above it")
        raise Error(keys.nearest(name, [PREVIOUS, *self.tensors], "name"))

    def automatic_name(self, kind: str) -> str:
        while True:
            self.counts[kind] += 1
            name = f"{kind}_{self.counts[kind]}"
            if name not in self.later and name not in self.taken:
                return name

    def add(self, name: str, tensors: list[Tensor]) -> None:
        """The name is the first tensor's, and `name:1` is the second's."""
        require(name and name != PREVIOUS, f"{name!r} cannot be a name")
        require(name not in self.taken, f"the name {name!r} is used twice")
        self.taken.add(name)
        if tensors:
            self.tensors[name] = tensors[0]
        if len(tensors) > 1:
            for index, tensor in enumerate(tensors):
                self.tensors.setdefault(f"{name}:{index}", tensor)


class Form:
    """The keys of one operator."""

    def __init__(self, kind: Any) -> None:
        hints = typing.get_type_hints(kind)
        self.options = {each.name: (each, hints[each.name]) for each in dataclasses.fields(kind)}
        hints = typing.get_type_hints(kind.parameters)
        arguments = list(inspect.signature(kind.parameters).parameters.values())[1:]
        sizes = [each for each in arguments if each.kind == each.KEYWORD_ONLY]
        self.sizes = {each.name: (each, hints[each.name]) for each in sizes}
        # The inputs that the weights' shapes follow from.
        self.sized_by = [each.name for each in arguments if each.kind == each.POSITIONAL_OR_KEYWORD]
        taken = (*LAYER_KEYS, *self.options, *self.sizes)
        named = kind.input_names[:-1] if kind.is_variadic else kind.input_names
        self.input_keys = [name for name in named if name not in taken]
        self.short_keys = [key for key in SHORT_KEYS if key not in (*taken, *self.input_keys)]
        self.keys = (*taken, *self.input_keys, *self.short_keys)


form_of = functools.cache(Form)


def as_sized(tensor: Tensor, data: Tensor) -> Tensor:
    """Hollow weights as if they were quantized, which would give them memory."""
    if tensor.rank < 2 or tensor.dtype != tensors.FLOAT32 or not tensors.is_hollow(tensor.data):
        return tensor
    dtype = data.dtype if data.dtype.itemsize == 1 else quantized.INT8
    ones = tensors.hollow(tensor.shape, dtype)
    return Tensor(tensor.name, tensor.shape, dtype, Quantization.of(1), ones)


@dataclasses.dataclass
class LayerMaker:
    kind: Any
    item: Mapping
    name: str  # in full
    scope: Scope
    maker: tensors.TensorMaker
    find_graph: Callable[[str], Graph]
    infer: Callable[[Layer], None]

    def __post_init__(self) -> None:
        self.form = form_of(self.kind)
        self.whole: list[tuple[Tensor, Array]] = []  # constants written as whole numbers

    def make(self, sources: list[Any] | None) -> Layer:
        """`sources` are the items of the key `inputs`."""
        keys.check_keys(self.item, self.form.keys)
        operator = self.kind(**self.options())
        inputs = self.inputs(operator, sources)
        states = any(tensor and tensor.is_variable for tensor in inputs)
        while inputs and inputs[-1] is None and not states:  # recurrent layers keep every slot
            inputs.pop()
        operator.arguments(inputs)
        return self.typed(operator, inputs)

    def typed(self, operator: Any, inputs: list[Tensor | None]) -> Layer:
        """The layer with the first reading of its constants that the operator takes.

        Whole numbers are int32, or else like the data. Reals are float32, or else quantized.
        """
        data = next((tensor for tensor in inputs if tensor and not tensor.is_constant), None)
        scaled = data if data and data.is_scaled else None
        other = data.dtype if data and not scaled else tensors.FLOAT32
        choices: list[Any] = [(tensors.natural_dtype(array), other) for _, array in self.whole]
        choices.append([None, scaled] if scaled else [None])
        tries = itertools.product(*choices)
        errors = []
        for *dtypes, matched in itertools.islice(tries, MOST_TRIES):
            layer = Layer(self.name, operator, list(inputs), [])
            try:
                for (tensor, array), dtype in zip(self.whole, dtypes):
                    tensor.dtype, tensor.data = dtype, tensors.cast(array, dtype)
                if matched:
                    layer.inputs = [each and as_sized(each, matched) for each in inputs]
                    quantized.match_constants(layer, matched)
                return self.finish(layer, scaled)
            except Error as error:
                errors.append(error)
        # A complaint about a type that the user never chose would mislead.
        raise min(errors, key=lambda error: bool(TYPE_COMPLAINT.search(str(error))))

    def options(self) -> dict[str, Any]:
        options: dict[str, Any] = {}
        for name, (field, hint) in self.form.options.items():
            if name in graph_fields(self.kind):
                with self.item.at(name):
                    if hint is Graph:
                        options[name] = self.find_graph(keys.get(self.item, name, str))
                    else:
                        names = keys.get(self.item, name, tuple[str, ...])
                        options[name] = tuple(map(self.find_graph, names))
            elif name in self.item or field.default is dataclasses.MISSING:
                choices = field.metadata.get("choices", ())
                options[name] = keys.get(self.item, name, hint, choices=choices)
        return options

    def inputs(self, operator: Any, sources: list[Any] | None) -> list[Tensor | None]:
        names, given = list(self.kind.input_names), {}
        for name in self.form.input_keys:
            if name in self.item:
                with self.item.at(name):
                    given[name] = self.tensor(name, self.item[name])
        free = [name for name in names if name not in given]
        if sources is None:
            wanted = self.form.sized_by or self.kind.required_inputs
            sources = [PREVIOUS] if any(name in wanted for name in free) else []
        if len(sources) <= len(self.form.sized_by):  # the rest will be made as weights
            free.sort(key=lambda name: name not in self.form.sized_by)
        if self.kind.is_variadic:
            free.pop()
            more = [f"{names[-1]}_{index}" for index in range(len(sources) - len(free))]
            names, free = names[:-1] + more, free + more
        with self.item.at("inputs"):
            if len(sources) > len(free):
                raise Error(f"{len(sources)} are given, and it takes {', '.join(free) or 'none'}")
            given.update((name, self.tensor(name, source)) for name, source in zip(free, sources))
        missing = self.kind.required_inputs.difference(given)
        if missing or not self.item.keys().isdisjoint(self.form.sizes):
            self.add_parameters(operator, given)
        return [given.get(name) for name in names]

    def tensor(self, role: str, source: Any) -> Tensor | None:
        name = f"{self.name}/{role}"
        if source is None:
            return None
        if isinstance(source, str):
            return self.scope.find(source)
        if isinstance(source, Mapping):
            return self.maker.constant(name, source)
        array = tensors.literal(source)
        dtype = tensors.natural_dtype(array)
        self.maker.reserve(array.shape, dtype)
        tensor = Tensor(name, array.shape, dtype, data=tensors.cast(array, dtype))
        if array.dtype.kind == "i":
            self.whole.append((tensor, array))
        return tensor

    def add_parameters(self, operator: Any, given: dict[str, Tensor | None]) -> None:
        sizes = {
            name: keys.get(self.item, name, hint)
            for name, (argument, hint) in self.form.sizes.items()
            if name in self.item or argument.default is argument.empty
        }
        sources = [given.get(name) for name in self.form.sized_by]
        require(all(sources), f"it needs the inputs {', '.join(self.form.sized_by)}")
        sources = sources or [tensor for tensor in given.values() if tensor]
        # A ReLU drops half of the variance, so the weights before it make up for that.
        gain = 2 if getattr(operator, "activation", "").startswith("relu") else 1
        for role, parameter in operator.parameters(*sources, **sizes).items():
            if role not in given:
                given[role] = self.maker.parameter(f"{self.name}/{role}", parameter, gain)
            elif (tensor := given[role]) and tensor.shape != parameter.shape:
                shapes = f"{list(tensor.shape)}, and its other keys need {list(parameter.shape)}"
                raise self.item.error(f"{role} is {shapes}", role)

    def output_specs(self, key: str) -> list[Mapping]:
        specs = keys.get(self.item, key, tuple[Mapping | str, ...], ())
        specs = [self.item.but({"name": each}) if isinstance(each, str) else each for each in specs]
        for spec in specs:
            keys.check_keys(spec, tensors.OUTPUT_KEYS)
        return specs

    def output(self, spec: Mapping) -> Output:
        name = keys.get(spec, "name", str, "")
        return Output(name and self.scope.prefix + name, tensors.read_dtype(spec, None), None)

    def finish(self, layer: Layer, scaled: Tensor | None) -> Layer:
        """Gives the layer its outputs, and checks it. `scaled` is its data, if quantized."""
        item, operator = self.item, layer.operator
        for index, spec in enumerate(self.output_specs("intermediates")):
            dtype = tensors.read_dtype(spec, tensors.FLOAT32)
            tensor = Tensor(f"{self.name}/intermediate_{index}", (), dtype)
            layer.intermediates.append(self.maker.scaled(tensor, spec))

        count, specs = operator.output_count(layer), self.output_specs("outputs")
        require(0 <= count <= MAX_OUTPUTS, f"it must have from 0 to {MAX_OUTPUTS} outputs")
        if "outputs" in item and len(specs) != count:
            raise item.error(f"{len(specs)} outputs are listed, and it has {count}", "outputs")
        common = {key: item[key] for key in self.form.short_keys if key in item}
        specs = [spec.but(common | spec) for spec in specs] or [item.but(common)] * count
        add_outputs(layer, [self.output(spec) for spec in specs])
        for tensor, spec in zip(layer.outputs, specs):
            self.maker.set_quantization(tensor, spec)
            if "scale" not in spec and scaled and tensor.dtype == scaled.dtype:
                tensor.quantization = quantized.implied(operator, scaled)
                require(tensor.quantization, "its input is quantized, so it needs a `scale`")
        self.set_shapes(layer, specs)
        return layer

    def set_shapes(self, layer: Layer, specs: list[Mapping]) -> None:
        is_stated = all("shape" in spec for spec in specs)
        if not specs:
            with suppress(Error):  # a subgraph's handles are known only when it is called
                self.infer(layer)
        elif not is_stated:
            try:
                self.infer(layer)
            except DataDependent as error:
                raise Error(f"{error}; give a likely one, as outputs: [{{shape: ...}}]") from None
        for tensor, spec in zip(layer.outputs, specs):
            self.maker.set_shape(tensor, spec, None if is_stated else tensor.shape)
            self.maker.check(tensor, spec)
