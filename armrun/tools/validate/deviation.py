"""The values of a run's tensors, and how far they are from those that were expected."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from armrun.data.values import to_real
from armrun.errors import located
from armrun.graph import Array, Layer, State, Tensor
from armrun.network import Network
from armrun.ops.evaluate import run_layer


@dataclass
class Deviation:
    """Sums over real values, so that several inputs add up to one figure."""

    step: float = 0.0  # the distance between neighbouring values; 0 for floats
    signal: float = 0.0
    noise: float = 0.0
    peak: float = 0.0  # the largest expected magnitude
    worst: float = 0.0  # the largest error
    overflows: bool = False  # an infinity or NaN came where a number was expected

    def add(self, got: Array, expected: Array) -> None:
        """NaN agrees with NaN, and an infinity with itself."""
        if got.shape != expected.shape:
            self.noise = self.worst = math.inf
            return
        wide = np.result_type(got, expected, np.float64)
        with np.errstate(all="ignore"):
            agrees = (got == expected) | (np.isnan(got) & np.isnan(expected))
            error = np.where(agrees, 0, np.abs(got.astype(wide) - expected))
            error[np.isnan(error)] = math.inf
            size = np.abs(expected[np.isfinite(expected)].astype(wide))
            self.signal += float(np.square(size).sum())
            self.noise += float(np.square(error).sum())
        self.overflows |= bool(np.any(np.isfinite(expected) & ~np.isfinite(got)))
        self.peak = max(self.peak, float(size.max(initial=0)))
        self.worst = max(self.worst, float(error.max(initial=0)))

    @property
    def steps(self) -> float | None:
        """The largest error of an integer tensor."""
        return round(self.worst / self.step, 3) if self.step else None

    @property
    def relative(self) -> float:
        """The error's root mean square, as a share of the signal's."""
        if not self.noise:
            return 0.0
        return math.sqrt(self.noise / self.signal) if self.signal else math.inf

    @property
    def snr_db(self) -> float:
        return -20 * math.log10(self.relative) + 0.0 if self.relative else math.inf


class Run:
    """One run from fresh state, with the values of all its tensors."""

    def __init__(self, network: Network, arrays: Sequence[Array]) -> None:
        self.inputs = network.graph.inputs
        self.values = dict(zip(self.inputs, arrays))
        self.layers: list[Layer] = []
        # Each stage of a plan has its own copies of the tensors that it takes over.
        latest = {(tensor.index, tensor.name): tensor for tensor in self.inputs}

        def own(tensor: Tensor) -> Tensor:
            is_known = tensor in self.values or tensor.is_constant or tensor.is_variable
            return tensor if is_known else latest.get((tensor.index, tensor.name), tensor)

        for layer, outputs in network.clone().layer_outputs(*arrays):
            inputs = [t and own(t) for t in layer.inputs]
            self.layers.append(dataclasses.replace(layer, inputs=inputs))
            self.values.update(zip(layer.outputs, outputs))
            latest.update(((tensor.index, tensor.name), tensor) for tensor in layer.outputs)
        self.outputs = [own(tensor) for tensor in network.graph.outputs]

    def real(self, tensor: Tensor) -> Array:
        return to_real(tensor, self.values[tensor])

    def can_repeat(self, layer: Layer) -> bool:
        """False for a layer that reads what a loop with changing shapes handed over."""
        return all(t in self.values or t.is_constant or t.is_variable for t in layer.given_inputs)

    def repeat(self, layer: Layer, changed: Mapping[Tensor, Array] = {}) -> list[Array]:
        """The reference's outputs for a layer, on this run's values or on `changed` ones."""
        state = State()

        def value(tensor: Tensor) -> Array:
            if tensor in self.values:
                return changed.get(tensor, self.values[tensor])
            return state[tensor] if tensor.is_variable else tensor.values.reshape(tensor.shape)

        with located(layer):
            return run_layer(layer, [None if t is None else value(t) for t in layer.inputs])
