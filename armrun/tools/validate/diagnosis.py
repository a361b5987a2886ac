"""Finds the layers that make a model differ from another form of it, such as its float form.

A layer's own error says little by itself: the mean of centred values is all noise, and harms
nothing. So each layer's error is added to the other model alone, to see its effect on the outputs.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from armrun.data.values import real_range, step_of, to_real, to_stored
from armrun.errors import Error, require
from armrun.graph import Array, Layer, Tensor
from armrun.network import Network
from armrun.tools.validate.deviation import Deviation, Run

SUSPECTS = 64  # each costs a run of the other model, so only the noisiest layers get one
Changes = dict[Tensor, Array]
CONVERSIONS = ("QUANTIZE", "DEQUANTIZE")


@dataclass
class Finding:
    layer: Layer
    other: Layer
    accumulated: Deviation
    own: Deviation | None = None  # against the other's layer on the same inputs
    effect: Deviation | None = None  # of `own` alone, on the outputs
    saturated: int = 0  # how many of the other's values lie outside this layer's range
    count: int = 0
    least: float = math.inf
    most: float = -math.inf

    @property
    def saturation(self) -> float | None:
        return self.saturated / self.count if self.count else None

    @property
    def range_used(self) -> float | None:
        """The share of a quantized output's range that the other's values span."""
        if not self.count:
            return None
        low, high = real_range(self.layer.output)
        return max(min(self.most, high) - max(self.least, low), 0) / (high - low)


@dataclass
class Diagnosis:
    outputs: list[tuple[Tensor, Deviation]]
    findings: list[Finding] = field(default_factory=list)  # the most harmful first
    layers: int = 0

    @property
    def snr_db(self) -> float:
        return min((deviation.snr_db for _, deviation in self.outputs), default=math.inf)


def diagnose(network: Network, other: Network, feeds: Sequence[list[Array]]) -> Diagnosis:
    """Both get the same real values. `other` must be on the backend ref."""
    inputs = _pair(network.inputs, other.inputs, "inputs")
    outputs = _pair(network.outputs, other.outputs, "outputs")
    diagnosis = Diagnosis([(tensor, Deviation(step_of(tensor))) for tensor in network.outputs])
    findings: dict[tuple[int, int], Finding] = {}
    for number, arrays in enumerate(feeds):
        their_arrays = [
            _convert(arrays[own], network.inputs[own], tensor)
            for own, tensor in zip(np.argsort(inputs), other.inputs)
        ]
        got, expected = network.clone().run(*arrays), other.clone().run(*their_arrays)
        for (tensor, deviation), array, at in zip(diagnosis.outputs, got, outputs):
            deviation.add(to_real(tensor, array), to_real(other.outputs[at], expected[at]))
        run, their_run = Run(network, arrays), Run(other, their_arrays)
        starts = {tensor: their_run.inputs[at] for tensor, at in zip(run.inputs, inputs)}
        pairs = match_layers(run.layers, their_run.layers, starts)
        measured = []
        for position, (layer, twin) in enumerate(pairs.items()):
            fresh = Finding(layer, twin, Deviation(min(map(step_of, layer.outputs))))
            finding = findings.setdefault((position, layer.index), fresh)
            measured.append((finding, twin, _measure(finding, layer, twin, run, their_run)))
        if number == 0:
            diagnosis.layers = len(run.layers)
            for finding in sorted(findings.values(), key=_harm, reverse=True)[:SUSPECTS]:
                finding.effect = finding.own and Deviation()
        while measured:
            finding, twin, changes = measured.pop()
            if finding.effect:
                _add_effect(finding.effect, their_run, twin, changes)
    diagnosis.findings = sorted(findings.values(), key=_harm, reverse=True)
    return diagnosis


def _harm(finding: Finding) -> list[float]:
    return [each.relative if each else -1 for each in (finding.effect, finding.own)]


def _pair(tensors: Sequence[Tensor], others: Sequence[Tensor], what: str) -> list[int]:
    """The position of each tensor's counterpart: of the same shape, and name if there is one."""
    left, positions = dict(enumerate(others)), []
    for tensor in tensors:
        alike = [at for at, other in left.items() if other.shape == tensor.shape]
        positions += [at for at in alike if left[at].name == tensor.name][:1] or alike[:1]
        left = {at: other for at, other in left.items() if at not in positions[-1:]}
    message = f"the two models' {what} differ: {list(tensors)} and {list(others)}"
    require(len(positions) == len(tensors) == len(others), message)
    return positions


def _convert(array: Array, source: Tensor, target: Tensor) -> Array:
    return to_stored(target, to_real(source, array))


def _measure(finding: Finding, layer: Layer, twin: Layer, run: Run, their: Run) -> Changes:
    """Adds one run to the finding. Returns the twin's outputs with the layer's own error added."""
    pairs = [(a, b) for a, b in zip(layer.outputs, twin.outputs) if a.shape == b.shape]
    for tensor, other in pairs:
        finding.accumulated.add(run.real(tensor), their.real(other))
    _measure_range(finding, their.real(twin.output))
    sources = [each for each in layer.given_inputs if each in run.values]
    targets = [each for each in twin.given_inputs if each in their.values]
    if [t.shape for t in sources] != [t.shape for t in targets] or not their.can_repeat(twin):
        return {}
    same = {b: _convert(run.values[a], a, b) for a, b in zip(sources, targets)}
    ideals, changes = dict(zip(twin.outputs, their.repeat(twin, same))), {}
    finding.own = finding.own or Deviation(min(map(step_of, layer.outputs)))
    for tensor, other in pairs:
        real, ideal, usual = run.real(tensor), to_real(other, ideals[other]), their.real(other)
        finding.own.add(real, ideal)
        if real.shape == ideal.shape == usual.shape and (real != ideal).any():
            with np.errstate(all="ignore"):
                error = np.where(real == ideal, 0, real * 1.0 - ideal)
                changes[other] = to_stored(other, usual + error)
    return changes


def _measure_range(finding: Finding, expected: Array) -> None:
    tensor, finite = finding.layer.output, expected[np.isfinite(expected)]
    if tensor.is_quantized and finite.size:
        values = finite.astype(np.float64)
        excess = np.abs(np.clip(values, *real_range(tensor)) - values)
        finding.saturated += int(np.count_nonzero(excess > tensor.scale))
        finding.count += values.size
        finding.least = min(finding.least, float(values.min()))
        finding.most = max(finding.most, float(values.max()))


def _add_effect(effect: Deviation, run: Run, layer: Layer, changed: Changes) -> None:
    for later in run.layers[run.layers.index(layer) + 1 :]:
        if not changed.keys().isdisjoint(later.given_inputs) and run.can_repeat(later):
            try:
                changed.update(zip(later.outputs, run.repeat(later, changed)))
            except Error:  # the error took an index out of its table
                effect.noise = math.inf
                return
    for tensor in run.outputs:
        if tensor in run.values:
            effect.add(to_real(tensor, changed.get(tensor, run.values[tensor])), run.real(tensor))


def match_layers(
    layers: Sequence[Layer], others: Sequence[Layer], inputs: dict[Tensor, Tensor]
) -> dict[Layer, Layer]:
    """Pairs layers by following both graphs from `inputs`: converters reuse and drop names.

    A layer's counterpart has the same operator and shape, and reads the counterparts of its
    inputs. Among siblings, such as attention's three projections, the weights decide.
    """
    origin: dict[Tensor, Tensor] = {}  # in the other model, what a conversion's output stands for
    readers: dict[Tensor, list[Layer]] = defaultdict(list)
    free: dict[object, dict[Layer, None]] = defaultdict(dict)
    for other in others:
        if other.operator.name in CONVERSIONS:
            origin[other.output] = origin.get(other.input(), other.input())
        elif other.outputs:
            free[_kind(other)][other] = None
            for tensor in other.given_inputs:
                readers[origin.get(tensor, tensor)].append(other)
    named = {(_kind(other), other.name): other for kind in free.values() for other in kind}
    counterparts, pairs = dict(inputs), {}
    for layer in (layer for layer in layers if layer.outputs):
        sources = [counterparts[tensor] for tensor in layer.given_inputs if tensor in counterparts]
        alike = free[_kind(layer)]
        near = [other for tensor in sources for other in readers[tensor] if other in alike]
        if not near and alike:  # the graphs differ here, so take up the thread again
            namesake = named.get((_kind(layer), layer.name))
            near = [namesake if namesake in alike else next(iter(alike))]
        if near:
            pairs[layer] = best = _likeliest(layer, near)
            del alike[best]
            counterparts.update(zip(layer.outputs, best.outputs))
        elif len(sources) == 1 and sources[0].size == layer.output.size:
            counterparts[layer.output] = sources[0]
    return pairs


def _kind(layer: Layer) -> object:
    return layer.operator.name, layer.output.shape


def _likeliest(layer: Layer, near: list[Layer]) -> Layer:
    """`near` has each candidate once for each input that it shares with the layer."""

    def weights_error(other: Layer) -> float:
        deviation = Deviation()
        for own, their in zip(layer.given_inputs, other.given_inputs):
            if own.is_constant and their.is_constant:
                deviation.add(to_real(own, own.values), to_real(their, their.values))
        return round(min(deviation.relative, 1), 1)

    candidates = list(dict.fromkeys(near))
    if len(candidates) == 1:
        return near[0]
    return min(candidates, key=lambda x: (-near.count(x), weights_error(x), x.name != layer.name))
