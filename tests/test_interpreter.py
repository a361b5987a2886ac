"""The same scripts on armrun's Interpreter and on LiteRT's."""

import inspect
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sketches import classifier, counter, model_of, recurrent, saved, two_signatures

import armrun
from armrun import interpreter as ours
from armrun.tools.validate.cases import case, const, f32, i8

theirs = pytest.importorskip("ai_edge_litert.interpreter")


def assert_same(got, want):
    assert type(got) is type(want)
    if isinstance(want, dict):
        assert list(got) == list(want)
        assert_same(list(got.values()), list(want.values()))
    elif isinstance(want, list | tuple):
        for a, b in zip(got, want, strict=True):
            assert_same(a, b)
    elif isinstance(want, np.ndarray):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        assert_allclose(got, want, rtol=1e-4, atol=1e-4 if want.dtype.kind == "f" else 0)
    else:
        assert got == want


def compare(script, path):
    assert_same(list(script(ours, str(path))), list(script(theirs, str(path))))


def outcome(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except (ValueError, RuntimeError) as error:
        return ValueError if isinstance(error, ValueError) else RuntimeError
    return None


def ramp(shape, dtype=np.float32):
    return (np.arange(np.prod(shape)).reshape(shape) % 7 - 3).astype(dtype)


def ends(interpreter):
    return interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]


def quantized():
    weights = const(i8(4, 1, 1, 3, scale=[0.01, 0.02, 0.03, 0.04], low=-127))
    bias = const(np.zeros(4, np.int32))
    return model_of(lambda g: g.layer("CONV_2D", i8(1, 2, 2, 3, zero=5), weights, bias))


@pytest.mark.parametrize("make", [classifier, recurrent, quantized])
def test_details_runs_and_resets(make, tmp_path):
    def script(module, path):
        with open(path, "rb") as file:
            reference = module.OpResolverType.BUILTIN_REF
            it = module.Interpreter(None, file.read(), None, 2, reference)
        yield it.get_input_details(), it.get_output_details(), it.get_tensor_details()
        yield it.get_signature_list(), it.num_subgraphs()
        (detail,), (x, y) = it.get_input_details(), ends(it)
        it.allocate_tensors()
        for between in (it.allocate_tensors, it.reset_all_variables, it.allocate_tensors):
            it.set_tensor(x, ramp(detail["shape"], detail["dtype"]))
            it.invoke()
            yield it.get_tensor(y), it.get_tensor(1)
            between()

    compare(script, saved(make()[0], tmp_path))


def test_resource_variables_outlast_reset_all_variables(tmp_path):
    def script(module, path):
        it = module.Interpreter(model_path=path)
        it.allocate_tensors()
        for _ in range(2):
            it.set_tensor(ends(it)[0], ramp([3]))
            it.invoke()
            yield it.get_tensor(ends(it)[1])
            it.reset_all_variables()

    compare(script, saved(counter()[0], tmp_path))


@pytest.mark.parametrize("is_dynamic", [True, False])
def test_resizing_and_views(is_dynamic, tmp_path):
    def script(module, path):
        it = module.Interpreter(model_path=path)
        x, y = ends(it)
        image, scores = it.tensor(x), it.tensor(y)
        for shape in ([3, 5, 4, 3], [2, 6, 6, 3]):
            it.resize_tensor_input(x, shape, strict=is_dynamic)
            yield it.get_input_details()[0]["shape"]
            it.allocate_tensors()
            image()[...] = ramp(shape)
            it.invoke()
            yield scores().copy(), it.get_output_details()

    model, _ = classifier()
    if not is_dynamic:
        model.graphs[0].inputs[0].shape_signature = None
    compare(script, saved(model, tmp_path))


def test_signature_runners(tmp_path):
    def script(module, path):
        it = module.Interpreter(model_path=path)
        add, scale = it.get_signature_runner("add"), it.get_signature_runner("scale")
        yield it._get_full_signature_list()
        yield it.get_signature_list(), add.get_input_details(), scale.get_output_details()
        for rows in (2, 5):
            yield add(x=ramp([3])), scale(rows=ramp([rows, 3])), scale.get_input_details()
        yield outcome(it.get_signature_runner), outcome(it.get_signature_runner, "other")
        yield outcome(add), outcome(add, y=ramp([3])), outcome(add, x=ramp([3], np.int8))

    compare(script, saved(two_signatures(), tmp_path))


@pytest.mark.filterwarnings("ignore:.*preserve_all_tensors")
def test_preserved_tensors(tmp_path):
    def script(module, path):
        it = module.Interpreter(model_path=path, experimental_preserve_all_tensors=True)
        count = len(it.get_tensor_details())
        it.allocate_tensors()
        it.set_tensor(ends(it)[0], ramp([1, 6, 6, 3]))
        it.invoke()
        yield [it.get_tensor(index) for index in range(count)]

    compare(script, saved(classifier()[0], tmp_path))


def test_mistakes_raise_the_same_types(tmp_path):
    def script(module, path):
        new, image = module.Interpreter, ramp([1, 6, 6, 3])
        yield outcome(new), outcome(new, path, b"both"), outcome(new, path + ".missing")
        yield outcome(new, model_content=b"not a model at all")
        yield outcome(new, path, num_threads=0), outcome(new, path, num_threads="2")
        yield outcome(new, path, experimental_op_resolver_type="fast")
        it = new(path)
        x, y = ends(it)
        yield outcome(it.invoke), outcome(it.set_tensor, x, image), outcome(it.get_tensor, y)
        it.allocate_tensors()
        yield outcome(it.set_tensor, x, image[0]), outcome(it.set_tensor, x, image.astype(float))
        yield outcome(it.set_tensor, 99, image), outcome(it.get_tensor, -1), outcome(it.tensor(99))
        yield outcome(it.get_tensor_details, 1), outcome(it.get_signature_runner)
        row = it.tensor(x)()[0, 1]
        yield outcome(it.invoke), outcome(it.allocate_tensors)
        del row
        yield outcome(it.invoke)
        resize = it.resize_tensor_input
        yield outcome(resize, x, [1, 6, 6, 4], True), outcome(resize, x, [-1, 6, 6, 3])
        yield outcome(resize, 99, [1]), outcome(resize, x, [[1]])
        yield outcome(resize, x, [1, 6, 6, 4]), outcome(it.invoke), outcome(it.allocate_tensors)

    compare(script, saved(classifier()[0], tmp_path))


def test_what_it_cannot_honour_is_refused(tmp_path):
    path = saved(classifier()[0], tmp_path)
    with pytest.raises(ValueError, match="delegate"):
        armrun.Interpreter(path, experimental_delegates=[object()])
    with pytest.raises(armrun.Error, match="delegate"):
        ours.load_delegate("libedgetpu.so.1")
    it = armrun.Interpreter(path)
    it.allocate_tensors()
    inner = next(d["index"] for d in it.get_tensor_details() if d["shape"].tolist() == [1, 8])
    with pytest.raises(ValueError, match="preserve_all_tensors"):
        it.get_tensor(inner)


def test_details_of_real_models(shared):
    def script(module, path):
        it = module.Interpreter(model_path=path)
        yield it.get_input_details(), it.get_output_details(), it.get_signature_list()

    for path in sorted(shared.glob("models/converted/*.tflite")):
        compare(script, path)


def test_the_surface_is_litert_s():
    def arguments(function):
        found = inspect.signature(function).parameters.values()
        return [each.name for each in found if each.kind != each.KEYWORD_ONLY]

    used = {"__init__", "_get_ops_details", "_get_op_details", "_get_tensor_details"}
    used |= {"__call__", "_get_full_signature_list"}
    public = {
        name: value
        for name, value in vars(theirs).items()
        if name[0] != "_" and getattr(value, "__module__", "") == theirs.__name__
    }
    assert {"Interpreter", "load_delegate"} <= set(public)
    for name, want in public.items():
        got = getattr(ours, name)
        if name == "OpResolverType":
            assert [(x.name, x.value) for x in got] == [(x.name, x.value) for x in want]
        elif inspect.isfunction(want):
            assert arguments(got) == arguments(want)
        else:
            for member in (each for each in vars(want) if each[0] != "_" or each in used):
                mine, other = getattr(got, member), getattr(want, member)
                if inspect.isfunction(other) and member != "__call__":
                    assert arguments(mine) == arguments(other), f"{name}.{member}"


def plain(module, model_path=None, **options):
    """LiteRT's delegate would add a node to the list, and keep the weights that it has packed."""
    resolver = module.OpResolverType.BUILTIN_REF
    return module.Interpreter(model_path, experimental_op_resolver_type=resolver, **options)


@pytest.mark.parametrize("make", [classifier, recurrent, quantized])
def test_operator_details_and_newer_arguments(make, tmp_path):
    def script(module, path):
        it = plain(
            module,
            path,
            experimental_compress_quantization_zero_points=True,
            experimental_disable_delegate_node_fusion=True,
            experimental_force_delegate_node_profiling=True,
        )
        yield it._get_ops_details(), it.get_tensor_details(), it._get_tensor_details(1, 0)
        yield it.experimental_compress_quantization_zero_points, outcome(it._get_op_details, 99)

    compare(script, saved(make()[0], tmp_path))


def test_resizing_an_output(tmp_path):
    def script(module, path):
        it = plain(module, path)
        x, y = ends(it)
        it.allocate_tensors()
        for batch, claimed in ((4, [4, 5]), (2, [9, 9]), (1, [1, 5])):
            it.resize_tensor_input(x, [batch, 6, 6, 3])
            it.resize_tensor_input(y, claimed)
            yield it.get_output_details()[0]["shape"], outcome(it.invoke)
            it.allocate_tensors()
            it.set_tensor(x, ramp([batch, 6, 6, 3]))
            it.invoke()
            yield it.get_tensor(y)
        weights = it._get_op_details(0)["inputs"][1]
        yield outcome(it.resize_tensor_input, weights, [2, 2])

    compare(script, saved(classifier()[0], tmp_path))


@pytest.mark.parametrize("make", [classifier, recurrent, quantized])
def test_setting_weights_keeps_inputs_and_state(make, tmp_path):
    def script(module, path):
        it = plain(module, None, model_content=Path(path).read_bytes())
        it.allocate_tensors()
        (x, y), index = ends(it), it._get_op_details(0)["inputs"][1]
        detail, weights = it.get_input_details()[0], it.get_tensor(index)
        it.set_tensor(x, ramp(detail["shape"], detail["dtype"]))
        for _ in range(3):
            weights[...] = np.roll(weights, 1)
            it.set_tensor(index, weights)
            weights[0] = 0
            it.invoke()
            yield it.get_tensor(y), it.get_tensor(index)
            it.set_tensor(x, ramp(detail["shape"], detail["dtype"]))
        yield outcome(it.set_tensor, index, weights[1:])

    compare(script, saved(make()[0], tmp_path))


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize(
    ("row", "packs"),
    [
        (case("FULLY_CONNECTED", f32(2, 4), const(f32(3, 4)), const(f32(3))), True),
        (case("CONV_2D", f32(1, 4, 4, 3), const(f32(3, 3, 3, 3)), const(f32(3))), True),
        (case("DEPTHWISE_CONV_2D", f32(1, 4, 4, 3), const(f32(1, 3, 3, 3)), const(f32(3))), True),
        (case("BATCH_MATMUL", f32(2, 3, 4), const(f32(4, 5))), True),
        (case("MUL", f32(2, 4), const(f32(2, 4))), False),
    ],
)
def test_by_default_packed_weights_stay_as_in_litert_with_a_warning(row, packs, is_late, tmp_path):
    def script(module, path):
        it = module.Interpreter(model_content=Path(path).read_bytes())
        (x, y), index = ends(it), it._get_op_details(0)["inputs"][-1]
        if is_late:
            it.allocate_tensors()
        it.set_tensor(index, ramp(it.get_tensor_details()[index]["shape"]))
        it.allocate_tensors()
        it.set_tensor(x, row.inputs()[0])
        it.invoke()
        yield it.get_tensor(y), it.get_tensor(index)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        compare(script, saved(row.model(), tmp_path))
    assert sum("packed values" in str(each.message) for each in caught) == (packs and is_late)


@pytest.mark.parametrize("backend", ["cpu", "ref", "litert"])
def test_setting_weights_changes_nothing_else(backend, tmp_path):
    path = saved(classifier()[0], tmp_path)
    before = path.read_bytes()
    content = bytearray(before)
    sources = [{"model_path": path}, {"model_content": content}] * 2
    its = [plain(ours, **source, backend=backend) for source in sources]
    for it in its:
        it.allocate_tensors()
        it.set_tensor(ends(it)[0], ramp([1, 6, 6, 3]))
        it.invoke()
    want = its[0].get_tensor(ends(it)[1])
    for it in its[:2]:
        index = it._get_op_details(2)["inputs"][1]
        it.set_tensor(index, it.get_tensor(index) * 2)
    for it, factor in zip(its, (2, 2, 1, 1)):
        it.invoke()
        assert_allclose(it.get_tensor(ends(it)[1]), want * factor, rtol=1e-5)
    assert path.read_bytes() == content == before


def test_every_tensor_of_real_models_is_preserved(shared):
    names = ("dynamic_batch_int8", "dynamic_hw_f32", "k3_stateful_lstm_f32", "fused_bilstm_int8")
    for name in names:
        (path,) = shared.glob(f"models/*/{name}.tflite")
        pair = [plain(m, str(path), experimental_preserve_all_tensors=True) for m in (ours, theirs)]
        for it in pair:
            it.allocate_tensors()
            for detail in it.get_input_details():
                it.set_tensor(detail["index"], ramp(detail["shape"], detail["dtype"]))
            it.invoke()
        got = [pair[0].get_tensor(each["index"]) for each in pair[0].get_tensor_details()]
        for layer in pair[0]._get_ops_details():
            for index in layer["outputs"] if layer["op_name"] != "VAR_HANDLE" else ():
                # LiteRT gives no memory to an output of a WHILE that nothing reads.
                if layer["op_name"] != "WHILE" or not outcome(pair[1].get_tensor, index):
                    assert_same(got[index], np.asarray(pair[1].get_tensor(index)))


def test_folded_tensors_are_preserved(tmp_path):
    def draw(g):
        x = g.tensor(i8(2, 3))
        return [g.layer("TRANSPOSE", x, [1, 0]), g.layer("ADD", g.layer("SHAPE", x), [1, 2])]

    def script(module, path):
        it = plain(module, path, experimental_preserve_all_tensors=True)
        it.allocate_tensors()
        it.set_tensor(ends(it)[0], ramp([2, 3], np.int8))
        it.invoke()
        yield [it.get_tensor(each["index"]) for each in it.get_tensor_details()]

    compare(script, saved(model_of(draw)[0], tmp_path))


def test_the_scales_of_block_weights_are_not_set_in_vain(shared):
    it = armrun.Interpreter(str(shared / "cases" / "fc_int4_blockwise.tflite"))
    it.allocate_tensors()
    (scales,) = (each for each in it.get_tensor_details() if each["dtype"] == np.float16)
    with pytest.raises(ValueError, match="scales of block weights"):
        it.set_tensor(scales["index"], np.ones(scales["shape"], np.float16))
