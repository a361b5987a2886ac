"""The int8 LSTM, which has 16-bit gates and a 16-bit cell. It is exact in both modes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from armrun.errors import require
from armrun.graph import Array, Tensor
from armrun.ir.builder import Builder
from armrun.ir.emitter import flip_offset
from armrun.ir.values import INT8, INT16, INT32, INT64, Value, View, apply, table, where
from armrun.ops.recurrent.lstm_cell import GATES, Arrays, Cell, Views
from armrun.ops.recurrent.recurrence import joined, known, lower_rows, lower_sequence
from armrun.quant import fixed_point, requantize, rounding
from armrun.quant.fixed_point import clip

SHORT = (-32768, 32767)


@cache
def gate_table(integer_bits: int | None) -> Array:
    """tanh of every int16 with this many integer bits, or for None the logistic function."""
    inputs = np.arange(-32768, 32768, dtype=np.int64)
    if integer_bits is None:
        return fixed_point.logistic(inputs).astype(INT16)
    return fixed_point.tanh(inputs, integer_bits).astype(INT16)


def toward_zero(dividend: Array, divisor: int) -> Array:
    return np.sign(dividend) * (np.abs(dividend) // divisor)


@dataclass
class IntegerCell(Cell):
    """The first four intermediates give the gates' scales under layer norm, and the fifth gives
    the quantization of the output before projection. The activation is always tanh.
    """

    intermediates: Sequence[Tensor] = ()

    def check(self) -> int:
        outputs, count = super().check(), len(self.intermediates)
        require(count == 5, f"an int8 LSTM needs 5 intermediate tensors, and it has {count}")
        scales = [self.scale("cell_state"), self.scale("output_state"), self.hidden.scales[0]]
        scales += [self.gate_scale(gate) for gate in self.gates]
        require(all(0 < scale < math.inf for scale in scales), "its scales must be positive")
        require(-15 <= self.cell_power <= -9, "its cell state's scale must be 2^-15 to 2^-9")
        return outputs

    def scale(self, name: str) -> Any:
        return self.tensors[name].scales[0]

    @property
    def hidden(self) -> Tensor:
        return self.intermediates[4]

    @property
    def cell_power(self) -> int:
        return round(math.log2(self.scale("cell_state")))

    def gate_scale(self, gate: str) -> Any:
        is_normed = "forget_norm" in self.tensors
        return self.intermediates[GATES.index(gate)].scales[0] if is_normed else np.float32(2**-12)

    def ratio(self, source: str, gate: str) -> Any:
        """What takes the "input", "recurrent" or "cell" products to a gate's scale, in float32."""
        if source == "cell":
            scale = np.float32(2.0**self.cell_power)
        else:
            scale = self.scale("x" if source == "input" else "output_state")
        return self.scale(f"{source}_to_{gate}") * scale / self.gate_scale(gate)

    @property
    def hidden_ratio(self) -> Any:
        return np.float32(2**-30) / self.hidden.scales[0]

    @property
    def projection_ratio(self) -> Any:
        return self.scale("projection_weights") * self.hidden.scales[0] / self.scale("output_state")

    def clip_range(self, clip: float, state: str) -> tuple[int, int]:
        """A clip in a state's stored values. It takes no account of the zero point."""
        limits = np.iinfo(self.tensors[state].dtype)
        steps = int(min(np.float32(clip) / self.scale(state), limits.max))
        return (-steps, steps) if steps else (limits.min, limits.max)

    def least_variance(self, gate: str) -> int:
        return int(np.clip(np.float32(10000) * self.scale(f"{gate}_norm"), 1, 2**30))

    def step(self, arrays: Arrays, rows: Arrays, c: Array) -> tuple[Array, Array]:
        zero, hidden_zero = self.tensors["output_state"].zero_point, self.hidden.zero_point
        x = rows["input"].astype(np.int64) - self.tensors["x"].zero_point
        h, c = rows["recurrent"].astype(np.int64) - zero, c.astype(np.int64)

        def gate(name: str, c: Array) -> Array:
            is_normed, bias = f"{name}_norm" in arrays, arrays[f"{name}_bias"]
            terms = {
                "input": x @ arrays[f"input_to_{name}"].T + (0 if is_normed else bias),
                "recurrent": h @ arrays[f"recurrent_to_{name}"].T,
            }
            if f"cell_to_{name}" in arrays:
                terms["cell"] = c * arrays[f"cell_to_{name}"]
            a = np.zeros_like(c)
            for source, term in terms.items():
                a = clip(a + rounding.rescale(term, self.ratio(source, name)), 16)
            a = self.norm(a, name, arrays[f"{name}_norm"], bias) if is_normed else a
            return fixed_point.tanh(a, 3) if name == "cell" else fixed_point.logistic(a)

        forget = gate("forget", c)
        admit = gate("input", c) if "input" in self.gates else 32767 - forget
        fresh = rounding.rounding_shift(admit * gate("cell", c), 30 + self.cell_power)
        c = rounding.rounding_shift(forget * c, 15) + fresh
        c = np.clip(c, *self.clip_range(self.options.cell_clip, "cell_state"))
        gated = gate("output", c) * fixed_point.tanh(c, 15 + self.cell_power)
        h = rounding.rescale(gated, self.hidden_ratio)
        if "projection_weights" not in arrays:
            return clip(h + hidden_zero, 8).astype(INT8), c.astype(INT16)
        # TFLite gives the zero point the opposite sign here, which shows only on saturation.
        sums = (clip(h - hidden_zero, 8) + hidden_zero) @ arrays["projection_weights"].T
        h = rounding.rescale(sums + arrays.get("projection_bias", 0), self.projection_ratio) + zero
        h = np.clip(h, *self.clip_range(self.options.projection_clip, "output_state"))
        return h.astype(INT8), c.astype(INT16)

    def norm(self, a: Array, gate: str, gains: Array, bias: Array) -> Array:
        mean = toward_zero(1024 * a.sum(-1, keepdims=True), self.units)
        squares = (a * a).sum(-1, keepdims=True) * (2**20 // self.units)
        variance = toward_zero(squares - mean * mean, 2**20)
        variance = np.where(variance < 1, self.least_variance(gate), variance)
        inverse = fixed_point.inverse_square_root(variance)
        normal = rounding.fixed_multiply(1024 * a - mean, *inverse)
        steps = rounding.rounding_shift(normal * gains + bias, 10)
        return clip(rounding.rescale(steps, self.scale(f"{gate}_norm") * 4096), 16)

    def lower(self, build: Builder, views: Views, c: View) -> tuple[View, Value]:
        # The history is kept in the kernels' own type of byte, so that no turn has to flip it.
        offset = flip_offset(INT8, build.byte)
        zero = self.tensors["output_state"].zero_point

        def sums(x: View, source: str, **fields: Any) -> View:
            weights = joined(build, [views[f"{source}_to_{gate}"] for gate in self.gates])
            return lower_rows(build, x, weights, INT32, **fields)

        def step(drive: View, h: View) -> Value:
            feedback = sums(h, "recurrent", input_zero=zero + offset)

            def gate(name: str) -> Value:
                a = requantize.rescale(self.part(feedback, name), self.ratio("recurrent", name))
                return self.lower_gate(build, views, name, a + self.part(drive, name), c)

            forget = gate("forget")
            admit = gate("input") if "input" in self.gates else 32767 - forget
            fresh = apply("rounding_shift", admit * gate("cell"), 30 + self.cell_power)
            updated = apply("rounding_shift", forget * c, 15) + fresh
            build.assign(c, updated.clamp(*self.clip_range(self.options.cell_clip, "cell_state")))
            gated = gate("output") * table(gate_table(15 + self.cell_power), c + 32768)
            return self.lower_output(build, views, requantize.rescale(gated, self.hidden_ratio))

        biases = [known(views[f"{gate}_bias"]) for gate in self.gates]
        bias = None if "forget_norm" in views else np.concatenate(biases)
        ratios = np.repeat([self.ratio("input", gate) for gate in self.gates], self.units)
        inputs = sums(views["x"], "input", input_zero=self.tensors["x"].zero_point, bias=bias)
        drive = self.in_order(build.store(requantize.rescale(inputs, ratios).clamp(*SHORT)))
        history = lower_sequence(build, drive, views["output_state"] + offset, build.byte, step)
        return build.flipped(build.copy(history[1:]), INT8), history[-1] - offset

    def lower_gate(self, build: Builder, views: Views, name: str, a: Value, c: View) -> Value:
        """From the sum of a gate's products to its value. The table saturates its index."""
        if f"cell_to_{name}" in views:
            peephole = requantize.rescale(c * views[f"cell_to_{name}"], self.ratio("cell", name))
            a = a.clamp(*SHORT) + peephole
        if f"{name}_norm" in views:
            a = build.store(a.clamp(*SHORT), INT64)
            mean = (build.reduce("sum", a, -1, keepdims=True) << 10) / self.units
            squares = build.reduce("sum", a * a, -1, keepdims=True) * (2**20 // self.units)
            variance = ((squares - mean * mean) >> 20).astype(INT32)
            variance = where(variance < 1, self.least_variance(name), variance)
            multiplier, count = map(build.store, requantize.inverse_square_root(variance))
            centred = ((a << 10) - build.store(mean)).astype(INT32)
            normal = apply("rounding_shift", apply("high_multiply", centred, multiplier), count)
            scaled = normal.astype(INT64) * views[f"{name}_norm"] + views[f"{name}_bias"]
            steps = apply("rounding_shift", scaled, 10).astype(INT32)
            a = requantize.rescale(steps, self.scale(f"{name}_norm") * 4096)
        return table(gate_table(3 if name == "cell" else None), a + 32768)

    def lower_output(self, build: Builder, views: Views, steps: Value) -> Value:
        """From the hidden value's steps to the output, in the type `build.byte`."""
        offset, hidden_zero = flip_offset(INT8, build.byte), self.hidden.zero_point
        byte_range = (offset - 128, offset + 127)
        if "projection_weights" not in views:
            return (steps + (offset + hidden_zero)).clamp(*byte_range)
        hidden = build.store((steps + (offset - hidden_zero)).clamp(*byte_range), build.byte)
        weights = views["projection_weights"]
        # That byte stands for itself less `offset` plus the zero point, which joins the bias.
        bias = hidden_zero * known(weights).sum(1, dtype=np.int32)
        bias += known(views["projection_bias"]) if "projection_bias" in views else 0
        sums = lower_rows(build, hidden, weights, INT32, input_zero=offset, bias=bias)
        zero = self.tensors["output_state"].zero_point + offset
        low, high = self.clip_range(self.options.projection_clip, "output_state")
        projected = requantize.rescale(sums, self.projection_ratio) + zero
        return projected.clamp(low + offset, high + offset)
