"""The workload API."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import armrun
from armrun import Error, Operand, Workload

IMAGE = np.arange(48, dtype=np.float32).reshape(1, 4, 4, 3)
POOLED = IMAGE[:, 1::2, 1::2]


def pooling(**options):
    return Workload("pooling2d", Operand(IMAGE.shape), pool="max", size=2, stride=2, **options)


def running_sum():
    identity = np.eye(2, dtype=np.float32)
    state = Operand((1, 2), state=True)
    return Workload(
        "rnn", Operand((1, 2)), identity, identity, [0.0, 0.0], state, activation="none"
    )


def test_support_is_answered_without_running(monkeypatch):
    monkeypatch.setattr("armrun.backends.cpu.program.CpuProgram.instantiate", None)
    assert pooling().refusal("CpuAcc") is None
    cast = Workload("cast", Operand((4,), np.float64), output=Operand(dtype=np.int32))
    assert "float64" in cast.refusal("neon") and cast.refusal("ref") is None


@pytest.mark.parametrize("backend", ["neon", "ref"])
def test_arrays_are_replaced_without_a_copy_or_a_new_plan(backend):
    workload = pooling().configure(backend)
    workload.inputs[0][...] = IMAGE
    assert_array_equal(workload.execute(), [POOLED])
    frames = np.zeros((2, *POOLED.shape), np.float32)
    with armrun.Profiler() as profile:
        workload.inputs[0], workload.outputs[0] = IMAGE + 1, frames[0]
        workload.execute()
    workload.inputs[0], workload.outputs[0] = IMAGE + 2, frames[1]
    assert workload.execute()[0] is workload.outputs[0]
    assert_array_equal(frames, [POOLED + 1, POOLED + 2])
    assert [span.name for span in profile.children] == ["inference"]


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (np.zeros((1, 2, 2, 2), np.float32), "needs a writable"),
        (np.zeros((1, 2, 2, 3), np.int32), "needs a writable"),
        (np.zeros((1, 2, 2, 6), np.float32)[..., ::2], "needs a writable"),
        (np.frombuffer(bytes(48), np.float32).reshape(1, 2, 2, 3), "needs a writable"),
        (IMAGE.reshape(-1)[:12].reshape(1, 2, 2, 3), "overlaps"),
    ],
)
def test_an_output_array_that_does_not_fit_is_refused(output, message):
    workload = pooling().configure()
    workload.inputs[0], workload.outputs[0] = IMAGE, output
    with pytest.raises(Error, match=message):
        workload.execute()


def test_profiles_show_the_name_and_the_id():
    first, second = pooling(name="shrink").configure(), pooling(name="shrink").configure()
    with armrun.Profiler() as profile:
        first.execute()
        second.execute_async(IMAGE).result()
    assert first.id != second.id
    assert [span.details["layer"] for span in profile.find("shrink")] == [first.id, second.id]


def test_quantized_operands():
    accumulators = Operand((1, 2), np.int32)
    stage = Workload(
        "output_stage", accumulators, bias=[3, -7], multiplier=2**30, shift=1, offset=10
    )
    stage.configure().inputs[0][...] = [97, 2000]
    assert stage.execute()[0].tolist() == [[35, 255]]
    quantize = Workload("quantize", Operand((2,)), output=Operand(dtype="int8", scale=0.5))
    assert quantize.configure().execute_async(np.float32([1, -2])).result()[0].tolist() == [2, -4]


def test_a_counted_output_is_trimmed():
    workload = Workload("where", Operand((4,), bool)).configure()
    workload.inputs[0][[1, 3]] = True
    assert workload.execute()[0].tolist() == [[1], [3]]


def test_state_and_memory():
    workload = running_sum().configure()
    assert workload.memory.state_bytes >= 8 and workload.memory.weights_bytes >= 32
    workload.inputs[0][...] = 1
    workload.state["state"][...] = [10, 20]
    assert workload.execute()[0].tolist() == [[11, 21]]
    futures = [workload.execute_async(np.float32([[n, n]])) for n in (1, 2)]
    assert [future.result()[0].tolist() for future in futures] == [[[12, 22]], [[13, 23]]]
    assert workload.state["state"].tolist() == [[11, 21]]
    workload.reset()
    assert workload.execute()[0].tolist() == [[1, 1]]


def test_asynchronous_executions_call_back_on_their_own_threads():
    threads = []
    workload = pooling(debug=lambda *_: threads.append(threading.current_thread())).configure()
    futures = [workload.execute_async(IMAGE + n) for n in range(20)]
    for n, future in enumerate(futures):
        assert_allclose(future.result(), [POOLED + n])
    assert len(threads) == 20 and threading.current_thread() not in threads
    with pytest.raises(Error, match="must be float32"):
        workload.execute_async(IMAGE.astype(int)).result()


def test_the_debug_callback_gets_the_outputs():
    seen = []
    workload = pooling(debug=lambda *given: seen.append(given)).configure()
    workload.execute()
    assert seen[0][0] is workload and seen[0][1][0] is workload.outputs[0]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Workload("poling2d", Operand((1,))), "the nearest is 'POOLING2D'"),
        (lambda: pooling(roundng="ceil"), "the nearest is 'rounding'"),
        (lambda: pooling(rounding="up"), "unknown value 'up'"),
        (lambda: pooling(padding=(1, 2)), "padding must be a list of 4"),
        (lambda: pooling(x=IMAGE), "by position and by name"),
        (lambda: Workload("pooling2d", Operand((4, 4))), "rank 4"),
        (lambda: Workload("add", Operand((4,))), "is missing"),
        (lambda: Workload("while", Operand((4,))), "needs a model"),
        (lambda: pooling().execute(), "call configure"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(Error, match=message):
        make()
