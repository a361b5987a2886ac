"""Cases for the LSTMs, the plain recurrent layers and SVDF."""

from typing import Any

from armrun.graph import Shape
from armrun.ops import OPERATORS
from armrun.ops.recurrent.lstm import DIRECTIONS
from armrun.ops.recurrent.lstm_cell import NORMS, STATES, input_shapes

from . import Case, Operand, case, const, f32, i8, i16, i32, variable

LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
KINDS = ("float", "hybrid", "asymmetric", "int8")
FEATURES = ("cifg", "peephole", "projection", "layer_norm", "clips", "time_major")
# A last bit can move a hybrid layer's input by a step, and later steps carry that on.
TOLERANCES = {"float": None, "hybrid": 0.02, "asymmetric": 0.02, "int8": 0}
BATCH, STEPS, INPUTS = 2, 4, 7
STATE: dict[str, Any] = {"scale": 1 / 140, "zero": 6}


def real_weights(kind: str, *shape: int, scale: float = 0.004) -> Operand:
    is_float = kind == "float"
    return const(f32(*shape, low=-0.5, high=0.5) if is_float else i8(*shape, scale=scale, low=-127))


def lstm_input(kind: str, name: str, shape: Shape) -> Operand:
    scale = 0.003 + len(name) / 10000  # so that gates' scales differ
    if kind != "int8":
        if name in STATES:
            return variable(f32(*shape))
        is_real = name.endswith("_bias") or name in NORMS
        return real_weights("float" if is_real else kind, *shape, scale=scale)
    if name in STATES:
        return variable(i16(*shape, scale=2**-12) if name == "cell_state" else i8(*shape, **STATE))
    if name.endswith("_bias"):
        return const(i32(*shape, low=-5000, high=5000, scale=1e-4))
    if len(shape) == 1:
        return const(i16(*shape, scale=scale / 150))
    return real_weights(kind, *shape, scale=scale)


def lstm_inputs(kind: str, features: Any, units: int, **sizes: Any) -> dict[str, Operand]:
    # LiteRT's int8 peephole misses some cells unless there are as many outputs.
    narrows = "projection" in features and not (kind == "int8" and "peephole" in features)
    flags: dict[str, Any] = {name: name in features for name in FEATURES[:4]}
    shapes = input_shapes(BATCH, INPUTS, units, units - 3 * narrows, **flags, **sizes)
    return {name: lstm_input(kind, name, shape) for name, shape in shapes.items()}


def sequence(time_major: bool, features: int = INPUTS, steps: int = STEPS) -> Shape:
    return (steps, BATCH, features) if time_major else (BATCH, steps, features)


def named_case(name: str, kind: str, title: str, inputs: dict[str, Any], **options: Any) -> Case:
    operands = [inputs.get(slot) for slot in OPERATORS[name].input_names]
    options["asymmetric_quantize_inputs"] = kind == "asymmetric"
    title = f"{kind} {title}".strip()
    return case(name, *operands, title=title, tolerance=TOLERANCES[kind], **options)


def lstm(kind: str, *features: str, name: str = LSTM, units: int = 19, **options: Any) -> Case:
    title = " ".join([*features, *map(str, options.values())])
    shape = sequence("time_major" in features) if name == LSTM else (BATCH, INPUTS)
    x = i8(*shape, scale=0.02, zero=-11) if kind == "int8" else f32(*shape)
    if "time_major" in features:
        options["time_major"] = True
    if "clips" in features:
        options |= {"cell_clip": 0.7, "projection_clip": 0.4}
    if kind == "int8":
        hidden = i8(scale=1 / 200, zero=-4) if "projection" in features else i8(**STATE)
        gates = [i16(scale=(2 + gate) / 8000) for gate in range(4)]
        options |= {"intermediates": [*gates, hidden], "out": i8(**STATE)}
    return named_case(name, kind, title, {"x": x, **lstm_inputs(kind, features, units)}, **options)


def two_way(name: str, kind: str, features: Any, each: dict[str, Any]) -> Case:
    """With "auxiliary" there is a second sequence, and with "weighted" it has weights."""
    time_major = "time_major" in features
    inputs = {"x": f32(*sequence(time_major))}
    if "auxiliary" in features:
        inputs["auxiliary"] = f32(*sequence(time_major))
    inputs |= {prefix + slot: operand for prefix in DIRECTIONS for slot, operand in each.items()}
    options = {"time_major": time_major, "merge_outputs": "merged" in features}
    return named_case(name, kind, " ".join(features), inputs, **options)


def two_way_lstm(kind: str, *features: str) -> Case:
    extra = INPUTS * ("weighted" in features)
    each = lstm_inputs(kind, features, 17, auxiliary_features=extra)
    return two_way("BIDIRECTIONAL_SEQUENCE_LSTM", kind, features, each)


def rnn_inputs(kind: str, units: int, weighted: bool = False) -> dict[str, Operand | None]:
    return {
        "weights": real_weights(kind, units, INPUTS),
        "recurrent_weights": real_weights(kind, units, units, scale=0.003),
        "bias": real_weights("float", units),
        "state": variable(f32(BATCH, units)),
        "auxiliary_weights": real_weights(kind, units, INPUTS) if weighted else None,
    }


def rnn(name: str, kind: str, x: Shape, **options: Any) -> Case:
    return named_case(name, kind, str(options), {"x": f32(*x), **rnn_inputs(kind, 19)}, **options)


def two_way_rnn(kind: str, *features: str) -> Case:
    each = rnn_inputs(kind, 17, "weighted" in features)
    return two_way("BIDIRECTIONAL_SEQUENCE_RNN", kind, features, each)


def svdf(kind: str, rank: int, **options: Any) -> Case:
    units, memory = 9, 5
    filters = units * rank
    inputs = {
        "x": f32(BATCH, INPUTS),
        "feature_weights": real_weights(kind, filters, INPUTS),
        "time_weights": real_weights(kind, filters, memory),
        "bias": real_weights("float", units),
        "state": variable(f32(BATCH, filters * memory)),
    }
    if kind == "int8":
        options["out"] = i8(scale=0.07, zero=-20)
        inputs |= {
            "x": i8(BATCH, INPUTS, zero=9),
            "time_weights": const(i16(filters, memory, scale=0.0001, low=-5000, high=5000)),
            "bias": const(i32(units, scale=5e-8, low=-(10**7), high=10**7)),
            "state": variable(i16(BATCH, filters * memory, scale=0.0005)),
        }
    return named_case("SVDF", kind, f"rank={rank}", inputs, rank=rank, **options)


CASES = [
    *(lstm(kind) for kind in KINDS),
    *(lstm(kind, *FEATURES) for kind in KINDS),
    *(lstm(kind, "projection", "time_major") for kind in KINDS),
    *(lstm(kind, "peephole", "clips", name="LSTM") for kind in KINDS),
    lstm("float", "layer_norm", activation="relu6"),
    lstm("int8", "layer_norm", units=32),
    two_way_lstm("float"),
    two_way_lstm("float", "cifg", "peephole", "projection", "time_major", "auxiliary"),
    two_way_lstm("float", "auxiliary", "weighted", "time_major"),
    two_way_lstm("hybrid", "time_major", "merged"),
    *(rnn("RNN", kind, (BATCH, INPUTS), activation="relu") for kind in KINDS[:3]),
    *(rnn("UNIDIRECTIONAL_SEQUENCE_RNN", kind, sequence(False)) for kind in KINDS[:3]),
    rnn("UNIDIRECTIONAL_SEQUENCE_RNN", "float", sequence(True), time_major=True),
    two_way_rnn("float", "merged"),
    two_way_rnn("float", "time_major", "auxiliary"),
    two_way_rnn("float", "auxiliary", "weighted"),
    two_way_rnn("hybrid", "merged"),
    svdf("float", 1),
    *(svdf(kind, 2, activation="relu") for kind in KINDS),
]
