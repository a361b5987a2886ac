"""Post-training quantization: turns a float graph into an 8-bit one, given sample inputs."""

import dataclasses
import math
from collections import Counter
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from armrun.compiler.graph_builder import GraphBuilder
from armrun.compiler.specialize import specialize
from armrun.errors import Error, located
from armrun.formats import quantized
from armrun.formats.quantized import INT8, INT16, INT32, Range, spanning, stored_as, symmetric
from armrun.formats.topology import number
from armrun.graph import Array, DType, Graph, Layer, Model, Quantization, Tensor
from armrun.ops import OPERATORS
from armrun.ops.evaluate import infer, run_graph

FLOAT32 = np.dtype(np.float32)
LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
# The operators whose 8-bit form means the same, here and in LiteRT. Taking the type does not show
# that: NEG, for one, negates the stored values.
UINT8_FORMS = {
    *("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "ADD", "SUB", "MUL"),
    *("MAXIMUM", "MINIMUM", "MAX_POOL_2D", "AVERAGE_POOL_2D", "POOLING2D", "MEAN", "SUM"),
    *("REDUCE_MAX", "REDUCE_MIN", "ARG_MAX", "ARG_MIN", "RELU", "RELU6", "RELU_N1_TO_1", "GELU"),
    *("RELU_0_TO_1", "LEAKY_RELU", "PRELU", "HARD_SWISH", *quantized.FIXED_RANGES, "RESHAPE"),
    *("SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "CONCATENATION", "PACK", "UNPACK", "SPLIT", "SPLIT_V"),
    *("SLICE", "STRIDED_SLICE", "PAD", "PADV2", "MIRROR_PAD", "GATHER", "TILE", "REVERSE_V2"),
    *("SPACE_TO_DEPTH", "DEPTH_TO_SPACE", "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", "SHAPE"),
    *("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"),
}
INT8_FORMS = {*UINT8_FORMS, LSTM, "BATCH_MATMUL", "SQUARED_DIFFERENCE", "ABS", "ELU", "EXP"}


def quantize(
    model: Model,
    samples: Iterable[list[Array]],
    dtype: DType,
    float_ends: bool,
    kept: Collection[Layer] = (),
) -> None:
    """Changes the model's first graph. The `kept` layers stay in float."""
    graph = model.graphs[0]
    for layer in list(graph.layers):  # float16 and sparse weights become plain constants
        is_unpacking = layer.kind in ("DEQUANTIZE", "DENSIFY")
        if is_unpacking and (x := layer.input()).is_constant and not x.is_quantized:
            layer.output.data = x.values.astype(layer.output.dtype)
            graph.layers.remove(layer)
    ends = Quantizer(graph, calibrate(graph, samples), dtype, kept).run(float_ends)
    for signature in model.signatures.values():
        for named in (signature.inputs, signature.outputs):
            named.update({alias: ends.get(tensor, tensor) for alias, tensor in named.items()})


def calibrate(graph: Graph, samples: Iterable[list[Array]]) -> dict[Tensor, Range]:
    """The range of each float tensor that the samples reach."""
    number(graph)
    sources = {(tensor.name, tensor.index): tensor for tensor in graph.tensors}
    ranges: dict[Tensor, Range] = {}

    def note(statics: list[Any], arrays: list[Any]) -> None:
        for static, array in zip(statics, arrays):
            tensor = static and sources.get((static.name, static.index))
            if tensor and tensor.dtype == FLOAT32:
                with located(f"tensor {tensor.name!r}"):
                    ranges[tensor] = joined(quantized.range_of(array), ranges.get(tensor, (0, 0)))

    def watch(layer: Layer, inputs: list[Any], outputs: list[Array]) -> None:
        if layer.operator.name == "PADV2":  # before a max pool, -inf means the least value
            outputs = [np.where(np.isneginf(each), 0, each) for each in outputs]
        note(layer.outputs, outputs)
        note([tensor if tensor and tensor.is_variable else None for tensor in layer.inputs], inputs)

    for_shapes = lru_cache(1)(lambda *shapes: specialize(graph, shapes))
    for arrays in samples:
        static = for_shapes(*(array.shape for array in arrays))
        note(static.inputs, arrays)
        run_graph(static, arrays, watch)
    return ranges


def joined(*ranges: Range) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def real_inputs(layer: Layer) -> list[Tensor]:
    return [tensor for tensor in layer.given_inputs if tensor.dtype == FLOAT32]


def pair(quantization: Quantization | None) -> Any:
    return quantization and (quantization.scales[0], quantization.zero_points[0])


class Quantizer:
    """A layer whose operator has no 8-bit form stays float, between DEQUANTIZE and QUANTIZE."""

    def __init__(
        self, graph: Graph, ranges: dict[Tensor, Range], dtype: DType, kept: Collection[Layer] = ()
    ) -> None:
        self.graph, self.ranges, self.dtype, self.kept = graph, ranges, dtype, kept
        self.builder = GraphBuilder(folds=False)
        # For a float tensor, the forms that exist so far. The first is its producer's.
        self.forms: dict[Tensor, list[Tensor]] = {}
        self.uses = Counter(graph.inputs + graph.outputs)
        for layer in reversed(graph.layers):
            self.uses.update(layer.given_inputs)
            self.share_range(layer)

    def share_range(self, layer: Layer) -> None:
        """Tensors that are joined unchanged get one range, which spares rescaling them."""
        inputs = real_inputs(layer)
        if layer.operator.keeps_quantization and len(inputs) > 1 and layer not in self.kept:
            known = [tensor for tensor in inputs + layer.outputs if tensor in self.ranges]
            whole = joined((0, 0), *(self.ranges[tensor] for tensor in known))
            self.ranges.update(dict.fromkeys(known, whole))

    def run(self, float_ends: bool) -> dict[Tensor, Tensor]:
        """Changes the graph, and returns what took the place of each input and output."""
        graph, ends = self.graph, {}

        def stays(tensor: Tensor) -> bool:
            return float_ends or tensor not in self.ranges or tensor.is_variable

        for tensor in graph.inputs:
            ends[tensor] = tensor if stays(tensor) else self.twin(tensor, self.measured(tensor))
            self.forms[tensor] = [ends[tensor]]
        for layer in graph.layers:
            self.add(layer)
        for tensor in graph.outputs:
            if tensor not in ends:
                ends[tensor] = self.real(tensor) if stays(tensor) else self.integer(tensor)
                name = tensor.name
                for form in self.forms.get(tensor, []):
                    form.name = name if form is ends[tensor] else f"{name}/{form.dtype}"
        graph.inputs = [ends[tensor] for tensor in graph.inputs]
        graph.outputs = [ends[tensor] for tensor in graph.outputs]
        graph.layers = self.builder.graph.layers
        return ends

    def measured(self, tensor: Tensor, least: float = 0) -> Quantization:
        return spanning(self.ranges[tensor], self.dtype, least)

    def twin(self, tensor: Tensor, quantization: Quantization) -> Tensor:
        return dataclasses.replace(tensor, dtype=self.dtype, quantization=quantization)

    def convert(self, operator: str, forms: list[Tensor], output: Tensor) -> Tensor:
        output.name = f"{forms[0].name}/{output.dtype}"
        self.builder.add(output.name, OPERATORS[operator](), forms[:1], [output])
        forms.append(output)
        return output

    def real(self, tensor: Tensor) -> Tensor:
        """The tensor in the type that it had."""
        forms = self.forms.setdefault(tensor, [tensor])
        found = next((form for form in forms if form.dtype == tensor.dtype), None)
        return found or self.convert("DEQUANTIZE", forms, dataclasses.replace(tensor))

    def integer(self, tensor: Tensor, wanted: Quantization | None = None) -> Tensor:
        """The tensor in 8 bits, with the `wanted` quantization if it matters."""
        forms = self.forms.setdefault(tensor, [tensor])
        for form in forms:
            if form.dtype == self.dtype and pair(wanted) in (None, pair(form.quantization)):
                return form
        return self.convert("QUANTIZE", forms, self.twin(tensor, wanted or self.measured(tensor)))

    def add(self, layer: Layer) -> None:
        if layer not in self.kept and self.has_integer_form(layer):
            made = self.integer_layer(layer)
        else:
            inputs = [tensor and self.real(tensor) for tensor in layer.inputs]
            made = dataclasses.replace(layer, inputs=inputs)
        self.builder.graph.layers.append(made)
        self.forms.update((tensor, [form]) for tensor, form in zip(layer.outputs, made.outputs))

    def has_integer_form(self, layer: Layer) -> bool:
        """Ends by trying the layer on stand-ins, because its options may rule the form out."""
        operator, inputs = layer.operator, real_inputs(layer)
        data = [tensor for tensor in inputs if not tensor.is_constant]
        results = [tensor for tensor in layer.outputs if tensor.dtype == FLOAT32]
        if not data or operator.name not in (INT8_FORMS if self.dtype == INT8 else UINT8_FORMS):
            return False
        if not all(tensor in self.ranges for tensor in data + results):
            return False
        if operator.name in ("SOFTMAX", "LOG_SOFTMAX"):
            gain = getattr(operator, "beta", 1) * self.measured(data[0]).scales[0]
            if gain < 2.0**-25:  # LiteRT aborts at half of this
                return False
        states = [tensor for tensor in data if tensor.is_variable]
        if not self.is_plain_lstm(layer, states) if operator.name == LSTM else states:
            return False
        trial = Quantizer(Graph("", [], [], []), self.ranges, self.dtype)
        try:
            infer(trial.integer_layer(layer))
        except Error:
            return False
        return True

    def is_plain_lstm(self, layer: Layer, states: list[Tensor]) -> bool:
        """The integer form always uses tanh, and keeps its states to itself."""
        is_private = [self.uses[state] for state in states] == [1, 1]
        constants = all(t.is_constant or t.is_variable for t in layer.given_inputs[1:])
        return is_private and constants and layer.operator.activation == "tanh"

    def integer_layer(self, layer: Layer) -> Layer:
        operator = layer.operator
        data = [tensor for tensor in real_inputs(layer) if not tensor.is_constant]
        if operator.name == LSTM:
            output = self.twin(layer.output, self.measured(layer.output))
            return integer_lstm(layer, self.integer(data[0]), output, self.ranges)
        is_joining = operator.keeps_quantization and len(data) > 1 and layer.output in self.ranges
        shared = self.measured(layer.output) if is_joining else None
        forms = {tensor: self.integer(tensor, shared) for tensor in data}
        first, made = forms[data[0]], dataclasses.replace(layer)
        made.inputs = [tensor and forms.get(tensor, tensor) for tensor in layer.inputs]
        quantized.match_constants(made, first)
        implied, least = quantized.implied(operator, first), quantized.least_scale(made)
        made.outputs = [
            self.twin(y, implied or self.measured(y, least)) if y.dtype == FLOAT32 else y
            for y in layer.outputs
        ]
        return made


def integer_lstm(layer: Layer, x: Tensor, output: Tensor, ranges: dict[Tensor, Range]) -> Layer:
    """The form with 8-bit weights and a 16-bit cell. Inputs are numbered as TFLite numbers them."""
    real: list[Any] = layer.inputs + [None] * (24 - len(layer.inputs))
    made = [x, *real[1:]]
    for place in (*range(1, 9), 16):  # input, recurrent and projection weights
        made[place] = real[place] and symmetric(real[place], INT8)
    for place in (9, 10, 11, 20, 21, 22, 23):  # peephole and layer normalisation weights
        made[place] = real[place] and symmetric(real[place], INT16)

    def peak(tensor: Tensor) -> float:
        return max(map(abs, ranges[tensor]))

    def reach(weights: Tensor | None, source: Tensor) -> float:
        """Twice the sum that inputs at their peak, with random signs, typically give."""
        length = float(np.linalg.norm(weights.values, axis=-1).max()) if weights else 0
        return 2 * peak(source) * length

    # Only the last step's cell is seen, so it gets room to be twice that at others.
    cell = layer.operator.cell_clip or 2 * peak(real[19])
    cell_scale = 2.0 ** (min(math.ceil(math.log2(max(cell, 1))), 6) - 15)
    made[18] = dataclasses.replace(real[18], dtype=INT8, quantization=output.quantization)
    made[19] = dataclasses.replace(real[19], dtype=INT16, quantization=Quantization.of(cell_scale))
    intermediates = []
    for gate in range(4):
        weights, gain, scale = made[1 + gate], made[20 + gate], 2.0**-12
        if bias := real[12 + gate]:
            bias_scale = gain.scale / 1024 if gain else weights.scale * x.scale
            made[12 + gate] = stored_as(bias, INT32, Quantization.of(bias_scale))
        if gain:
            sums = reach(real[1 + gate], real[0]) + reach(real[5 + gate], layer.output)
            scale = max(2 * sums + cell, 1) / 32767
        intermediates.append(Tensor(f"{layer.name}/gate_{gate}", (), INT16, Quantization.of(scale)))
    hidden = Quantization.of(1 / 127) if real[16] else output.quantization
    intermediates.append(Tensor(f"{layer.name}/hidden", (), INT8, hidden))
    if real[17]:
        made[17] = stored_as(real[17], INT32, Quantization.of(made[16].scale / 127))
    return Layer(layer.name, layer.operator, made, [output], intermediates)
