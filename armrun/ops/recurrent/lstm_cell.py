"""One direction of an LSTM: its inputs, their checks, and the float and hybrid arithmetic."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from armrun.errors import require
from armrun.graph import Array, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.values import FLOAT32, INT8, INT16, INT32, UINT8, Value, View, apply, where
from armrun.ops import check
from armrun.ops.base import Parameter, activation_option, option
from armrun.ops.nn.convolution import count_of
from armrun.ops.recurrent import recurrence
from armrun.ops.recurrent.recurrence import Sequential, check_input, joined, lower_sequence

GATES = ("input", "forget", "cell", "output")
WEIGHTS = (
    *(f"{source}_to_{gate}" for source in ("input", "recurrent") for gate in GATES),
    *(f"cell_to_{gate}" for gate in GATES if gate != "cell"),
    *(f"{gate}_bias" for gate in GATES),
    "projection_weights",
    "projection_bias",
)
STATES = ("output_state", "cell_state")
NORMS = tuple(f"{gate}_norm" for gate in GATES)
AUXILIARY = tuple(f"auxiliary_to_{gate}" for gate in GATES)
VARIANCE_FLOOR = 1e-8
Arrays = Mapping[str, Array]
Views = Mapping[str, View]


def input_shapes(
    batch: int,
    features: int,
    units: int,
    outputs: int,
    cifg: bool = False,
    peephole: bool = False,
    projection: bool = False,
    layer_norm: bool = False,
    auxiliary_features: int = 0,
) -> dict[str, Shape]:
    """Of every input of an LSTM but the sequences. The projection's bias may be left out."""
    shapes: dict[str, Shape] = {}
    for gate in GATES[cifg:]:
        shapes[f"input_to_{gate}"] = (units, features)
        shapes[f"recurrent_to_{gate}"] = (units, outputs)
        shapes[f"{gate}_bias"] = (units,)
        if peephole and gate != "cell":
            shapes[f"cell_to_{gate}"] = (units,)
        if layer_norm:
            shapes[f"{gate}_norm"] = (units,)
        if auxiliary_features:
            shapes[f"auxiliary_to_{gate}"] = (units, auxiliary_features)
    if projection:
        shapes |= {"projection_weights": (outputs, units), "projection_bias": (outputs,)}
    return shapes | {"output_state": (batch, outputs), "cell_state": (batch, units)}


def parameter(name: str, shape: Shape) -> Parameter:
    if name in STATES:
        return Parameter(shape, role="state")
    if len(shape) == 2:
        return Parameter(shape, fan_in=2 * shape[1])  # two matrices' products meet in a gate
    return Parameter(shape, role="gain" if name in NORMS else "bias")


@dataclass(eq=False, repr=False)
class Recurrent(Sequential):
    activation: str = activation_option("tanh")
    cell_clip: float = 0.0
    projection_clip: float = option(0.0, "ProjClip")
    asymmetric_quantize_inputs: bool = False

    def parameters(
        self,
        x: Tensor,
        *,
        units: int,
        projection: int = 0,
        cifg: bool = False,
        peephole: bool = False,
        layer_norm: bool = False,
    ) -> dict[str, Parameter]:
        shape = check.rank(x, self.rank)
        outputs = count_of(projection or count_of(units, "units"), "projection")
        sizes = shape[-2 if self.time_major else 0], shape[-1], units, outputs
        shapes = input_shapes(*sizes, cifg, peephole, bool(projection), layer_norm).items()
        require(not layer_norm or NORMS[0] in self.input_names, "it has no layer normalisation")
        return {p + name: parameter(name, shape) for p in self.prefixes for name, shape in shapes}

    def multiply_adds(self, layer: Layer) -> int:
        named, x = self.named(layer.inputs), layer.input()
        matrices = [t for name, t in named.items() if t.rank == 2 and not name.endswith(STATES)]
        return x.size // x.shape[-1] * sum(t.size for t in matrices if t is not x)


@dataclass
class Cell:
    """Mappings hold the inputs that are present, by name. "x" and "auxiliary" are sequences.

    With coupled gates (CIFG) there is no input gate, and 1 - forget stands in for it.
    """

    tensors: Mapping[str, Tensor]
    options: Recurrent
    prefix: str = ""  # of the inputs' names in messages
    backward: bool = False

    @property
    def gates(self) -> tuple[str, ...]:
        return GATES if "input_to_input" in self.tensors else GATES[1:]

    @property
    def units(self) -> int:
        return self.tensors["input_to_output"].shape[0]

    def check(self) -> int:
        """Returns the size of one step's output."""
        given, x, options = self.tensors, self.tensors["x"], self.options
        is_valid = options.cell_clip >= 0 and options.projection_clip >= 0
        require(is_valid, "its clips must not be negative")
        sizer = given["recurrent_to_output"]
        found = f"{sizer.dtype}{list(sizer.shape)}"
        name = f"{self.prefix}recurrent_to_output"
        require(sizer.rank == 2, f"its input {name!r} is {found}, and must be a matrix")
        units, outputs = sizer.shape
        require(units and outputs and x.shape[-1], "its weights must not be empty")
        projects = "projection_weights" in given or "projection_bias" in given
        auxiliary = given.get("auxiliary")
        shapes = input_shapes(
            batch=x.shape[-2 if options.time_major else 0],
            features=x.shape[-1],
            units=units,
            outputs=outputs if projects else units,
            cifg=not any(name.endswith(("_to_input", "input_bias")) for name in given),
            peephole=any(name.startswith("cell_to") for name in given),
            projection=projects,
            layer_norm=any(name in given for name in NORMS),
            auxiliary_features=auxiliary.shape[-1] if auxiliary else 0,
        )
        for name in WEIGHTS + STATES + NORMS + AUXILIARY:
            if name not in shapes:
                label = self.prefix + name
                require(name not in given, f"its input {label!r} has nothing to act on")
            elif name in given or name != "projection_bias":
                check_input(self.prefix + name, given.get(name), shapes[name], self.dtype_of(name))
        return outputs

    def dtype_of(self, name: str) -> Any:
        weights = check.dtype(self.tensors["input_to_output"], FLOAT32, INT8, UINT8)
        is_weights = "_to_" in name or name == "projection_weights"
        if self.tensors["x"].dtype == FLOAT32:
            return weights if is_weights else FLOAT32
        if name.endswith("_bias"):
            return INT32
        return INT16 if name.startswith("cell_") or name in NORMS else INT8

    def in_order(self, sequence: Any) -> Any:
        """An array or a view in the layer's layout, in the order in which its steps run."""
        return self.options.by_time(sequence)[:: -1 if self.backward else 1]

    def reference(self, arrays: Arrays) -> list[Array]:
        """The outputs in the layer's layout, and the last output state and cell state."""
        sources = {"input": arrays["x"], "auxiliary": arrays.get("auxiliary")}
        h, c = arrays["output_state"], arrays["cell_state"]
        result = np.empty((*arrays["x"].shape[:2], h.shape[1]), h.dtype)
        for time, output in enumerate(self.in_order(result)):
            rows = {name: self.in_order(x)[time] for name, x in sources.items() if x is not None}
            h, c = self.step(arrays, rows | {"recurrent": h}, c)
            output[...] = h
        return [result, h, c]

    def step(self, arrays: Arrays, rows: Arrays, c: Array) -> tuple[Array, Array]:
        def times(x: Array, name: str) -> Array:
            return self.options.product(x, arrays[name], self.tensors[name])

        def gate(name: str, c: Array) -> Array:
            a: Any = sum(times(x, f"{source}_to_{name}") for source, x in rows.items())
            if (peephole := f"cell_to_{name}") in arrays:
                a = a + recurrence.real_values(arrays[peephole], self.tensors[peephole]) * c
            if f"{name}_norm" in arrays:
                deviation = np.sqrt(a.var(-1, keepdims=True) + np.float32(VARIANCE_FLOOR))
                a = (a - a.mean(-1, keepdims=True)) / deviation * arrays[f"{name}_norm"]
            a = a + arrays[f"{name}_bias"]
            return self.options.squash(a) if name == "cell" else 1 / (1 + np.exp(-a))

        forget = gate("forget", c)
        admit = gate("input", c) if "input" in self.gates else 1 - forget
        c = clipped(forget * c + admit * gate("cell", c), self.options.cell_clip)
        h = gate("output", c) * self.options.squash(c)
        if "projection_weights" in arrays:
            h = times(h, "projection_weights") + arrays.get("projection_bias", 0)
            h = clipped(h, self.options.projection_clip)
        return h, c

    def part(self, joint: View, gate: str) -> View:
        """One gate's share of the gates' products."""
        start = self.gates.index(gate) * self.units
        return joint[..., start : start + self.units]

    def lower(self, build: Builder, views: Views, c: View) -> tuple[View, Value]:
        """Gives the outputs in time's order and the last output state. It updates c in place."""
        is_normed, options = "forget_norm" in views, self.options

        def times(x: View, names: list[str], bias: View | None = None) -> View:
            matrices = [(views[name], self.tensors[name]) for name in names]
            return options.lower_product(build, x, matrices, bias)

        def all_gates(x: View, source: str, bias: View | None = None) -> View:
            return times(x, [f"{source}_to_{gate}" for gate in self.gates], bias)

        def step(drive: View, h: View) -> Value:
            feedback = all_gates(h, "recurrent")

            def gate(name: str) -> Value:
                a = self.part(drive, name) + self.part(feedback, name)
                if (peephole := f"cell_to_{name}") in views:
                    a += recurrence.lower_real_values(views[peephole], self.tensors[peephole]) * c
                if is_normed:
                    a = lower_norm(build, a) * views[f"{name}_norm"] + views[f"{name}_bias"]
                return options.lower_squash(a) if name == "cell" else apply("logistic", a)

            forget = gate("forget")
            admit = gate("input") if "input" in self.gates else 1 - forget
            build.assign(c, lower_clipped(forget * c + admit * gate("cell"), options.cell_clip))
            hidden = gate("output") * options.lower_squash(c)
            if "projection_weights" not in views:
                return hidden
            bias = views.get("projection_bias")
            projected = times(build.store(hidden), ["projection_weights"], bias)
            return lower_clipped(projected, options.projection_clip)

        bias = None if is_normed else joined(build, [views[f"{g}_bias"] for g in self.gates])
        drive = all_gates(views["x"], "input", bias)
        if "auxiliary" in views:
            drive = build.store(drive + all_gates(views["auxiliary"], "auxiliary"))
        history = lower_sequence(build, self.in_order(drive), views["output_state"], FLOAT32, step)
        return history[:0:-1] if self.backward else history[1:], history[-1]


def clipped(x: Array, clip: float) -> Array:
    """A clip of 0 means none. Any other takes NaN to its upper end, as in LiteRT."""
    return np.fmin(x, clip).clip(-clip) if clip else x


def lower_clipped(x: Value, clip: float) -> Value:
    return where(x < clip, x.clamp(-clip, clip), clip) if clip else x


def lower_norm(build: Builder, a: Value) -> Value:
    stored, share = build.store(a), 1 / a.shape[-1]
    centred = stored - build.reduce("sum", stored, -1, keepdims=True, scale=share)
    variance = build.reduce("sum", centred * centred, -1, keepdims=True, scale=share)
    return centred / apply("sqrt", variance + VARIANCE_FLOOR)
