"""Small ONNX models in the standard's text form, for the tests and the fuzzer.

Run this file to count how many of the standard's own cases pass.
"""

import os
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper, parser

import armrun

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before ONNX Runtime is imported


def draw(info, rng, sizes=None):
    """Values for an input. Names that start with `s` are scales, and with `z` zero points."""
    kind = info.type.tensor_type
    shape = [each.dim_value or (sizes or {}).get(each.dim_param, 3) for each in kind.shape.dim]
    dtype = helper.tensor_dtype_to_np_dtype(kind.elem_type)
    if dtype.kind == "f":
        is_scale = info.name.lower().startswith("s")
        values = rng.uniform(0.02, 0.05, shape) if is_scale else rng.normal(0, 0.7, shape)
    elif info.name.lower().startswith("z"):
        values = rng.integers(-4, 5, shape) + 128 * (dtype == np.uint8)
    elif dtype.itemsize == 1 and dtype.kind != "b":
        values = rng.integers(-60, 60, shape) + 128 * (dtype == np.uint8)
    else:
        values = rng.integers(0, 2, shape)
    return np.asarray(values).astype(dtype)


def model(text, opset=21):
    """`text` is "(inputs) => (outputs) {nodes}". Inputs with capital initials become weights."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]> main '
    proto, rng = parser.parse_model(header + text), np.random.default_rng(0)
    for info in [each for each in proto.graph.input if each.name[0].isupper()]:
        proto.graph.initializer.append(numpy_helper.from_array(draw(info, rng), info.name))
        proto.graph.input.remove(info)
    return proto


def feed(proto, seed=1, **sizes):
    rng = np.random.default_rng(seed)
    return [draw(info, rng, sizes) for info in proto.graph.input]


def saved(proto, folder, name="model.onnx"):
    onnx.save(proto, folder / name)
    return folder / name


def oracle(proto, arrays):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return session.run(None, {info.name: x for info, x in zip(proto.graph.input, arrays)})


def one(inputs, node, outputs="float[] y", weights=""):
    return f"({inputs}) => ({outputs}) <{weights}> {{ {node} }}".replace("<>", "")


IMAGE = "float[2,4,9,8] x"
CNN = """(float[n,3,16,16] x, float[8,3,3,3] W, float[8] B, float[8] S, float[8] M, float[8] G,
          float[8,1,3,3] D, float[8,8,1,1] E, float[6,16,1,1] P) => (float[] y)
<int64[8] pads = {0,0,1,0,0,0,0,1}, float[4] twice = {1,1,2,2}, float low = {0}, float high = {6}> {
    [stem] a = Conv <pads = [1,1,1,1], strides = [2,2]> (x, W)
    [norm] b = BatchNormalization (a, G, B, M, S)
    [clamp] c = Clip (b, low, high)
    d = Conv <group = 8, pads = [1,1,1,1]> (c, D, B)
    e = HardSwish (d)
    mean = GlobalAveragePool (e)
    f = Conv (mean, E)
    gate = HardSigmoid (f)
    g = Mul (e, gate)
    h = Add (g, c)
    left, right = Split <axis = 1, num_outputs = 2> (h)
    padded = Pad (h, pads)
    i = MaxPool <kernel_shape = [2,2]> (padded)
    j = Concat <axis = 1> (right, i, left)
    k = Resize (j, , twice)
    l = Conv (k, P)
    [scores] y = Softmax <axis = 1> (l)
}"""
ENCODER = """(float[b,t,16] x, float[b,1,1,t] mask, float[16,16] Q, float[16,16] K, float[16] G,
              float[16] B) => (float[] y)
<int64[4] heads = {0,0,2,8}, int64[3] joined = {0,0,16}, float root = {1.4142135}, float one = {1},
 float half = {0.5}, float zero = {0}, float hidden = {-inf}> {
    n = LayerNormalization (x, G, B)
    q0 = MatMul (n, Q)
    k0 = MatMul (n, K)
    q1 = Reshape (q0, heads)
    k1 = Reshape (k0, heads)
    q = Transpose <perm = [0,2,1,3]> (q1)
    k = Transpose <perm = [0,2,3,1]> (k1)
    is_seen = Greater (mask, zero)
    term = Where (is_seen, zero, hidden)
    s0 = MatMul (q, k)
    s1 = Add (s0, term)
    p0 = Softmax (s1)
    is_lost = IsNaN (p0)
    p = Where (is_lost, zero, p0)
    m0 = MatMul (p, q)
    m1 = Transpose <perm = [0,2,1,3]> (m0)
    m2 = Reshape (m1, joined)
    m = MatMul (m2, Q)
    g0 = Div (m, root)
    g1 = Erf (g0)
    g2 = Add (g1, one)
    g3 = Mul (m, g2)
    y = Mul (g3, half)
}"""
SEQUENCE = "float[5,2,3] x, float[2,{0},3] W, float[2,{0},4] R, float[2,{1}] B, float[2,2,4] h"
BOTH = 'hidden_size = 4, direction = "bidirectional"'
LENGTHS = "int32[2] lengths = {5, 2}"


def loop(body, outputs="float[] y", ends="n, "):
    return f"""(float[2] x, float[2] step) => ({outputs})
    <int64 n = {{4}}, float limit = {{9}}, bool go = {{1}}> {{
        {", ".join(each.split()[1] for each in outputs.split(","))} = Loop ({ends}, x) <body = turn
            (int64 i, bool going, float[] old) => {body}>
    }}"""


def rounded(node, inputs, kind="int8", axis=0):
    """A node between conversions. It reads `a`, and `w` if the inputs have weights."""
    weights = f"w = DequantizeLinear <axis = {axis}> (W, Sw)" if "W," in inputs else ""
    return f"""({inputs}, float S, {kind} Z, {kind} Zy) => ({kind}[] y) <float wide = {{0.3}}> {{
        a = DequantizeLinear (x, S, Z) {weights} {node}
        y = QuantizeLinear (b, wide, Zy)
    }}"""


CONVOLVED = "{}[1,4,6,6] x, int8[4,{},3,3] W, float[4] Sw, float[4] B"
# These run on integer kernels, and may be a step from the oracle.
QUANTIZED = {
    "conv": rounded("b = Conv <pads = [1,0,0,1]> (a, w, B)", CONVOLVED.format("int8", 4)),
    "conv, uint8": rounded("c = Conv (a, w) b = Relu (c)", CONVOLVED.format("uint8", 4), "uint8"),
    "depthwise": rounded("b = Conv <group = 4> (a, w, B)", CONVOLVED.format("int8", 1)),
    "transposed": rounded("b = ConvTranspose (a, w)", CONVOLVED.format("int8", 4), axis=1),
    "matmul": rounded("b = MatMul (a, w)", "int8[2,3,20] x, int8[20,5] W, float[5] Sw", axis=1),
    "gemm": rounded("b = Gemm <transB = 1> (a, w)", "int8[3,20] x, int8[5,20] W, float[5] Sw"),
    "add": rounded("b = Add (a, w)", "int8[3,20] x, int8[20] W, float Sw"),
    "concat": rounded(
        "c = DequantizeLinear (x, wide, Zy) b = Concat <axis = 1> (a, c)", "int8[3,20] x"
    ),
    "sigmoid": rounded("b = Sigmoid (a)", "int8[3,20] x"),
    "relu6": rounded(
        """low = Constant <value_float = 0.0> () high = Constant <value_float = 6.0> ()
        c = Conv (a, w) b = Clip (c, low, high)""",
        CONVOLVED.format("int8", 4),
    ),
    "pool": rounded(
        "b = MaxPool <kernel_shape = [3,3], pads = [1,0,1,0]> (a)", "int8[1,4,6,6] x"
    ).replace("wide, Zy", "S, Z"),
    "qlinear": one(
        "uint8[1,4,6,6] x, float S, uint8 Z, int8[4,4,3,3] W, float[4] Sw, int32[4] B",
        """a = QLinearConv <pads = [1,1,1,1]> (x, S, Z, W, Sw, zeros, wide, Z, B)
        b = com.microsoft.QLinearAdd (a, wide, Z, x, S, Z, wide, Z)
        c = MaxPool <kernel_shape = [2,2]> (b)
        y = com.microsoft.QLinearGlobalAveragePool <channels_last = 0> (c, wide, Z, wide, Z)""",
        "uint8[] y",
        "int8[4] zeros = {0,0,0,0}, float wide = {0.3}",
    ),
    "qgemm": one(
        "uint8[3,20] x, float S, uint8 Z, int8[5,20] W, float[5] Sw, int32[5] B",
        "y = com.microsoft.QGemm <transB = 1> (x, S, Z, W, Sw, zeros, B, wide, Z)",
        "uint8[] y",
        "int8[5] zeros = {0,0,0,0,0}, float wide = {0.3}",
    ),
}
# Convertible to .tflite, all of them.
FLOATS = {
    "cnn": CNN,
    "encoder": ENCODER,
    "conv1d": one("float[2,4,11] x, float[6,2,3] W", "y = Conv <group=2, pads=[2,0]> (x, W)"),
    "conv3d": one("float[1,2,5,5,5] x, float[3,2,2,3,1] W", "y = Conv <strides=[2,1,2]> (x, W)"),
    "conv, lower": one(
        f"{IMAGE}, float[8,1,2,2] W", 'y = Conv <group = 4, auto_pad = "SAME_LOWER"> (x, W)'
    ),
    "conv, dilated": one(
        f"{IMAGE}, float[3,4,3,2] W", "y = Conv <dilations = [2,3], pads = [2,1,2,2]> (x, W)"
    ),
    "transposed": one(
        f"{IMAGE}, float[4,3,3,3] W, float[6] B",
        "y = ConvTranspose <group=2, strides=[2,3], pads=[1,0,1,2], output_padding=[1,0]> (x,W,B)",
    ),
    **{
        f"{kind} {options}": one(IMAGE, f"y = {kind} <kernel_shape = [3,2], {options}> (x)")
        for kind in ("MaxPool", "AveragePool")
        for options in (
            "strides = [2,2], pads = [1,1,1,1]",
            "strides = [2,3], ceil_mode = 1",
            "strides = [2,3], pads = [1,0,1,0], ceil_mode = 1",
            "dilations = [2,1], pads = [1,0,1,1]",
            'auto_pad = "SAME_UPPER"',
        )
    },
    **{
        f"resize {mode} {rule}": one(
            IMAGE,
            f'y = Resize <mode = "{mode}", coordinate_transformation_mode = "{rule}"> (x, , , to)',
            weights="int64[4] to = {2,4,14,5}",
        )
        for mode in ("nearest", "linear", "cubic")
        for rule in ("pytorch_half_pixel", "asymmetric", "align_corners")
    },
    "instance norm": one(f"{IMAGE}, float[4] G, float[4] B", "y = InstanceNormalization (x, G, B)"),
    "shuffle": one(IMAGE, 'y = DepthToSpace <blocksize = 2, mode = "CRD"> (x)'),
    "backwards": one(
        IMAGE,
        "y = Slice (x, first, last, axes, steps)",
        weights="""int64[2] first = {-1, -99}, int64[2] last = {-9223372036854775807, -99},
        int64[2] axes = {-1, 2}, int64[2] steps = {-3, -1}""",
    ),
    "lstm": one(
        SEQUENCE.format(16, 32) + ", float[2,2,4] c, float[2,12] P",
        f"y, last, cell = LSTM <{BOTH}> (x, W, R, B, lengths, h, c, P)",
        "float[] y, float[] last, float[] cell",
        LENGTHS,
    ),
    **{
        f"gru {form}": one(
            SEQUENCE.format(12, 24),
            f"y, last = GRU <{BOTH}, linear_before_reset = {form}> (x, W, R, B, lengths, h)",
            "float[] y, float[] last",
            LENGTHS,
        )
        for form in (0, 1)
    },
    "if": """(float[3] x, bool c) => (float[] y) { y = If (c) <
        then_branch = yes () => (float[3] a) { a = Exp (x) },
        else_branch = no () => (float[3] b) { b = Neg (x) }> }""",
    "loop": loop(
        """(bool on, float[] new, float[] row) {
            on = Identity (going) new = Add (old, step) row = Mul (new, x) }""",
        "float[] y, float[] rows",
    ),
    "while": loop(
        """(bool on, float[] new) {
            size = Abs (step) new = Add (old, size) top = ReduceMax <keepdims = 0> (new)
            on = Less (top, limit) }""",
        ends=", go",
    ),
    "scan": """(float[2] first, float[2,5] x) => (float[] last, float[] y) {
        last, y = Scan <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [-1], body = turn (float[2] old, float[2] row)
            => (float[2] new, float[2] out) { new = Add (old, row) out = Tanh (new) }>
        (first, x) }""",
}
# Their shapes depend on data.
DRIVEN = {
    "if": """(float[3] x, bool c) => (float[] y) { y = If (c) <
        then_branch = yes () => (float[] a) { a = Concat <axis = 0> (x, x) },
        else_branch = no () => (float[] b) { b = Neg (x) }> }""",
    "growing": loop(
        "(bool on, float[] new) { on = Identity (going) new = Concat <axis = 0> (old, step) }"
    ),
    "rows until": loop(
        """(bool on, float[] new, float[] row) {
            size = Abs (step) new = Add (old, size) top = ReduceMax <keepdims = 0> (new)
            on = Less (top, limit) row = Neg (new) }""",
        "float[] y, float[] rows",
        ends=", go",
    ),
    "sizes": one("float[3] x, int64[1] n", "more = Add (n, n) y = Tile (x, more)"),
}


def dynamic(kind, zeros):
    nodes = "q, scale, zero = DynamicQuantizeLinear (x) y = MatMulInteger (q, W, zero, Z)"
    return one(f"float[2,3,40] x, {kind}[40,5] W, {kind}[{zeros}] Z", nodes, "int32[] y")


INTEGERS = {
    "dynamic": dynamic("int8", 1),
    "dynamic, uint8": dynamic("uint8", 1),
    "dynamic, zeros by column": dynamic("int8", 5),
    "dynamic conv": one(
        f"{IMAGE}, uint8[3,4,3,3] W, uint8 Z",
        "q, s, z = DynamicQuantizeLinear (x) y = ConvInteger <pads = [1,1,1,1]> (q, W, z, Z)",
        "int32[] y",
    ),
    "finer mean": rounded("b = AveragePool <kernel_shape = [4]> (a)", "int8[1,4,9] x").replace(
        "{0.3}", "{0.0071}"
    ),
    "halves to even": one(
        "int8[40] x",
        "a = Cast <to = 1> (x) y = QuantizeLinear (a, two, zero)",
        "int8[] y",
        "float two = {2}, int8 zero = {1}",
    ),
    "stored values": one(
        "int8[9] x, float S, int8 Z, int8 Zy",
        """a = DequantizeLinear (x, S, Z) b = Relu (a) q = QuantizeLinear (b, S, Zy)
        y = Concat <axis = 0> (q, x, q)""",
        "int8[] y",
    ),
}
EVERY = [*FLOATS.values(), *QUANTIZED.values(), *DRIVEN.values(), *INTEGERS.values()]


def standard_cases():
    """Those with numeric tensors only, and no training, random numbers or expanded functions."""
    from onnx.backend.test.case.node import collect_testcases

    def is_plain(case):
        arrays = [x for side in case.data_sets[0] for x in side]
        return (
            all(isinstance(x, np.ndarray | np.generic) for x in arrays)
            and all(x.dtype.isbuiltin == 1 and x.dtype.kind in "biuf" for x in arrays)
            and all(node.domain in ("", "ai.onnx") for node in case.model.graph.node)
            and not any(x in case.name for x in ("_expanded", "training", "random", "bernoulli"))
        )

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(filter(is_plain, collect_testcases(None)), key=lambda case: case.name)


def verdict(case, folder):
    given, wanted = ([np.asarray(x) for x in side] for side in case.data_sets[0])
    try:
        got = armrun.load(saved(case.model, folder), "neon", threads=1).run(*given)
    except armrun.Error:
        return "refused"
    for a, b in zip(got, wanted, strict=True):
        share = {"float16": 1e-2, "float32": 1e-3, "float64": 1e-3}.get(b.dtype.name, 0)
        peak = np.abs(b[np.isfinite(b)].astype(float)).max(initial=1)
        is_alike = (a.shape, a.dtype) == (b.shape, b.dtype)
        if not is_alike or not np.allclose(a, b, share, share * peak, equal_nan=True):
            return "wrong"
    return "passed"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(dict(Counter(verdict(case, Path(scratch)) for case in standard_cases())))
