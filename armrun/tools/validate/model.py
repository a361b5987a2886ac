"""Checks a model on a backend: each layer against the reference, and the outputs against a peer."""

import multiprocessing
import os
import re
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from armrun.backends import PEERS
from armrun.compiler.matcher import Fused, rewrite
from armrun.compiler.patterns import RULES
from armrun.data.values import step_of, to_real
from armrun.errors import Error
from armrun.graph import Array, Graph, Layer, State, Tensor, placeholder
from armrun.network import Network
from armrun.ops.nn.products import with_default_ranges
from armrun.planner.driver import place
from armrun.planner.placement import Chain
from armrun.tools.infer.answers import DETECTOR
from armrun.tools.validate.deviation import Deviation, Run

# A layer's largest error in floats, as a share of its largest value; Winograd's method needs the
# most. A hybrid recurrent layer rounds its state to 8 bits, so a last bit can grow to a whole step.
LAYER_TOLERANCE = 5e-4
HYBRID_TOLERANCE = 2e-2
REDUCED_TOLERANCE = 2e-2  # in fp16 or bf16: the root-mean-square error of a layer or a model
TERM_TOLERANCE = 1e-6  # on top for a sum, as a share of its largest term
SUMS = ("MEAN", "SUM", "CUMSUM", "ADD_N", "AVERAGE_POOL_2D")
# A whole model's root-mean-square error, where its peers agree with each other more closely.
FLOAT_TOLERANCE = 1e-3
QUANTIZED_TOLERANCE = 2e-2
WIDEST_TOLERANCE = 0.9  # an output of zeros has an error of 1
PEER_MODES = {"litert": ("litert reference", "litert xnnpack")}
PEER_MODES["onnxruntime"] = "onnxruntime unoptimized", "onnxruntime"
Outputs = list[list[Array]]  # of each run


@dataclass
class LayerCheck:
    layer: Layer
    backend: str = "ref"
    own: list[Deviation] = field(default_factory=list)  # of each output, on equal inputs
    accumulated: Deviation = field(default_factory=Deviation)  # of all outputs
    passed: bool = True

    @property
    def worst(self) -> Deviation | None:
        return min(self.own, key=lambda deviation: deviation.snr_db, default=None)


@dataclass
class OutputCheck:
    tensor: Tensor
    against: str
    deviation: Deviation
    allowed: float  # root-mean-square error, as a share of the signal's
    allowed_steps: int  # a largest error that passes, whatever share of the signal it is
    min_snr: float | None

    @property
    def passed(self) -> bool:
        deviation = self.deviation
        is_near = deviation.steps is not None and 0 < deviation.steps <= self.allowed_steps
        is_clear = self.min_snr is None or deviation.snr_db >= self.min_snr
        return (deviation.relative <= self.allowed or is_near) and is_clear


@dataclass
class ModelCheck:
    layers: list[LayerCheck] = field(default_factory=list)
    outputs: list[OutputCheck] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    precision: str = "fp32"

    @property
    def first_overflow(self) -> LayerCheck | None:
        return next((each for each in self.layers if each.accumulated.overflows), None)

    @property
    def passed(self) -> bool:
        return all(each.passed for each in self.layers) and all(x.passed for x in self.outputs)


def check_model(
    network: Network, feeds: Sequence[list[Array]], against: str | None, min_snr: float | None
) -> ModelCheck:
    """`against` is "ref", a peer, or None for `ref` and the peer of the model's format."""
    check = ModelCheck(precision=network.options.precision)
    shapes = [array.shape for array in feeds[0]]
    backend = network.backends[0].name
    model = network.model if network.options.exact else with_default_ranges(network.model)
    reference = Network(model, "ref", signature=network.signature, shapes=shapes)
    peers = {} if backend == "ref" else {"ref": _outputs(reference, feeds)}
    if backend not in ("ref", *PEERS):
        check.layers = _check_layers(network, reference, feeds)
    if against != "ref" and backend not in PEERS:
        usual = "onnxruntime" if network.model.format == "onnx" else "litert"
        peers |= _peer_outputs(against or usual, network, feeds, check.notes)
    if not peers or (against in PEERS and set(peers) == {"ref"}):
        cause = "; ".join(check.notes) or "the backend and --against are the same"
        raise Error(f"{network.model.name}: there is nothing to compare with: {cause}")
    check.outputs = _check_outputs(network, _outputs(network, feeds), peers, min_snr)
    faint = (
        x for x in check.outputs if x.deviation.peak < 1.5 * x.allowed_steps * x.deviation.step
    )
    for name in dict.fromkeys(each.tensor.name for each in faint):
        check.notes.append(f"output {name!r} is within a step of zero here, so zeros would pass")
    return check


def _check_layers(
    network: Network, reference: Network, feeds: Sequence[list[Array]]
) -> list[LayerCheck]:
    checks: dict[tuple[int, int], LayerCheck] = {}
    for arrays in feeds:
        expected, got = Run(reference, arrays), Run(network, arrays)
        # `ref` runs the file's own layers. What is fused is checked under the last of its layers.
        whole = Graph("", [], expected.outputs, expected.layers)
        rewritten = rewrite(whole, RULES if network.options.fuse else []).layers
        groups = {each.parts[-1]: each.parts for each in rewritten if isinstance(each, Fused)}
        for position, (layer, twin) in enumerate(zip(expected.layers, got.layers)):
            if not layer.outputs or layer.index != twin.index:
                continue
            check = checks.setdefault((position, layer.index), LayerCheck(layer))
            check.accumulated.step = min(map(step_of, layer.outputs))
            for tensor, same in zip(layer.outputs, twin.outputs):
                check.accumulated.add(got.real(same), expected.real(tensor))
            for layers in [layer], groups.get(layer):
                if layers and all(map(expected.can_repeat, layers)):
                    _check_alone(check, layers, expected, network)
    return list(checks.values())


def _check_alone(check: LayerCheck, layers: list[Layer], expected: Run, network: Network) -> None:
    """Runs layers on the reference's values, and checks the last."""
    layer = layers[-1]
    graph = Graph(layer.name, [], layer.outputs, layers)
    sources = [tensor for tensor in graph.free_tensors() if tensor in expected.values]
    arrays = [expected.values[tensor] for tensor in sources]
    sized = {t: placeholder(t, array.shape) for t, array in zip(sources, arrays)}
    graph.inputs = list(sized.values())
    graph.layers = [replace(x, inputs=[t and sized.get(t, t) for t in x.inputs]) for x in layers]
    segments, _ = place(graph, network.backends)
    outputs = Chain(graph, segments, State(), {}).run(arrays)
    has_state = any(tensor.is_variable for tensor in layer.given_inputs)
    wanted = expected.repeat(layer) if has_state else [expected.values[t] for t in layer.outputs]
    terms = [expected.values[t] for t in layer.given_inputs if t in expected.values]
    check.backend = segments[0].backend.name
    check.own = check.own or [Deviation(step_of(tensor)) for tensor in layer.outputs]
    for tensor, own, got, want in zip(layer.outputs, check.own, outputs, wanted):
        own.add(to_real(tensor, got), to_real(tensor, want))
        if own.steps is None and network.options.precision != "fp32":
            check.passed &= own.relative <= REDUCED_TOLERANCE
        elif own.steps is None:
            is_recurrent = has_state or layer.subgraphs
            share = HYBRID_TOLERANCE if is_recurrent and _is_quantized([layer]) else LAYER_TOLERANCE
            check.passed &= own.worst <= share * own.peak + _rounding_of_sums(layer, terms)
        else:
            check.passed &= own.steps <= (tensor.is_quantized and not network.options.exact)


def _rounding_of_sums(layer: Layer, arrays: Sequence[Array]) -> float:
    """Terms that cancel, as in the mean of centred values, leave only their rounding errors."""
    if layer.operator.name not in SUMS and not layer.operator.multiply_adds(layer):
        return 0.0
    terms = (array[np.isfinite(array)] for array in arrays if array.dtype.kind == "f")
    return TERM_TOLERANCE * max((float(np.abs(x).max(initial=0)) for x in terms), default=0)


def _is_quantized(layers: Sequence[Layer]) -> bool:
    return any(
        tensor.is_quantized or re.search("Quantize|QLinear|QGemm|NBits", layer.operator.name)
        for layer in Graph("", [], [], list(layers)).walk()
        if layer.operator.name != "DEQUANTIZE"
        for tensor in layer.given_inputs
    )


def _outputs(network: Network, feeds: Sequence[list[Array]]) -> Outputs:
    """Each run starts from fresh state. A detector's rows past its count mean nothing."""
    runs = []
    for arrays in feeds:
        network.reset()
        values = dict(zip(network.graph.outputs, network.run(*arrays)))
        for layer in network.graph.layers:
            if layer.operator.name == DETECTOR and values.keys() >= set(layer.outputs):
                for tensor in layer.outputs[:3]:
                    values[tensor][:, int(values[layer.outputs[3]][0]) :] = 0
        runs.append([values[tensor] for tensor in network.graph.outputs])
    return runs


_job: tuple[Network, Sequence[list[Array]]]  # what a forked child works on


def _adopt(network: Network, feeds: Sequence[list[Array]]) -> None:
    global _job
    _job = network, feeds
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _run_in_peer(peer: str, exact: bool) -> Outputs:
    network, feeds = _job
    shapes = [array.shape for array in feeds[0]]
    settings = {"signature": network.signature, "shapes": shapes, "threads": 1, "exact": exact}
    return _outputs(Network(network.model, peer, **settings), feeds)  # type: ignore[arg-type]


def _peer_outputs(
    peer: str, network: Network, feeds: Sequence[list[Array]], notes: list[str]
) -> dict[str, Outputs]:
    """Each set of kernels gets a process, because LiteRT aborts on some well-formed models."""
    peers = {}
    for name, exact in zip(PEER_MODES[peer], (True, False)):
        context = multiprocessing.get_context("fork")
        with ProcessPoolExecutor(1, context, _adopt, (network, feeds)) as pool:
            try:
                peers[name] = pool.submit(_run_in_peer, peer, exact).result()
            except BrokenProcessPool:
                notes.append(f"{name} is left out: it aborts on this model and input")
            except Error as error:
                notes.append(f"{name} is left out: {error}")
    return peers


def _check_outputs(
    network: Network, outputs: Outputs, peers: dict[str, Outputs], min_snr: float | None
) -> list[OutputCheck]:
    """Steps of rounding add up, so the distance between the peers sets what is allowed."""
    layers = list(network.graph.walk())
    computing = (layer for layer in layers if layer.operator.name != "DEQUANTIZE")
    is_integer = all(y.dtype.kind in "biu" for layer in computing for y in layer.outputs)
    rounds_alike = network.options.exact or network.backends[0].name == "ref"
    is_exact = is_integer and (rounds_alike or not _is_quantized(layers))
    least = QUANTIZED_TOLERANCE if _is_quantized(layers) else FLOAT_TOLERANCE
    least = least if network.options.precision == "fp32" else REDUCED_TOLERANCE
    dequantized = {x.output: x.input() for x in layers if x.operator.name == "DEQUANTIZE"}
    checks = []
    for position, (tensor, end) in enumerate(zip(network.outputs, network.graph.outputs)):
        stored = dequantized.get(end, end)  # a float output may only spell out quantized values
        distance = partial(_distance, tensor, step_of(stored))
        column = {name: [run[position] for run in runs] for name, runs in peers.items()}
        # `ref` shares the translation of ONNX nodes, whose faults must not widen the tolerance.
        is_onnx = network.model.format == "onnx"
        others = [x for name, x in column.items() if not (is_onnx and name == "ref")]
        spread = max((distance(a, b).relative for a in others for b in others), default=0)
        for name, expected in column.items():
            deviation = distance([run[position] for run in outputs], expected)
            allowed, steps = min(max(2 * spread, least), WIDEST_TOLERANCE), int(stored.is_quantized)
            if is_exact and name in ("ref", "litert reference"):
                allowed, steps = 0, 0
            checks.append(OutputCheck(tensor, name, deviation, allowed, steps, min_snr))
    return checks


def _distance(
    tensor: Tensor, step: float, got: Sequence[Array], expected: Sequence[Array]
) -> Deviation:
    deviation = Deviation(step)
    for first, second in zip(got, expected):
        deviation.add(to_real(tensor, np.asarray(first)), to_real(tensor, np.asarray(second)))
    return deviation
