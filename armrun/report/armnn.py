"""A profile with the structure and event names of Arm NN's profiler, for scripts that read those.

"Neon" in a name is Arm NN's word for its fast CPU backend. The ISA that really ran ends each
CPU kernel's name, and is in each entry of "Graph".
"""

import itertools
import json
from collections import defaultdict
from typing import Any

from armrun.tools.bench.layer_times import Recording, Window
from armrun.tools.bench.results import LayerTime, Result

# Any other operator goes by its own name in CamelCase.
WORKLOADS = {
    "Activation": "ELU GELU HARD_SWISH LEAKY_RELU LOGISTIC RELU RELU6 RELU_N1_TO_1 TANH",
    "Addition": "ADD",
    "ArgMinMax": "ARG_MAX ARG_MIN",
    "BatchMatMul": "BATCH_MATMUL",
    "Comparison": "EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL",
    "Concat": "CONCATENATION",
    "Convolution2d": "CONV_2D",
    "Convolution3d": "CONV_3D",
    "DepthwiseConvolution": "DEPTHWISE_CONV_2D",
    "DetectionPostProcess": "TFLite_Detection_PostProcess",
    "Division": "DIV",
    "Multiplication": "MUL",
    "Normalization": "LOCAL_RESPONSE_NORMALIZATION",
    "Pad": "MIRROR_PAD PADV2",
    "Pooling2d": "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D POOLING_2D POOLING2D",
    "Reduce": "REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM",
    "Reshape": "EXPAND_DIMS SQUEEZE",
    "Resize": "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR",
    "Splitter": "SPLIT SPLIT_V UNPACK",
    "Stack": "PACK",
    "Subtraction": "SUB",
    "TransposeConvolution2d": "TRANSPOSE_CONV",
}
WORKLOAD_OF = {name: workload for workload, names in WORKLOADS.items() for name in names.split()}
PREFIXES = {"neon": "Neon", "opencl": "Cl"}
TIMERS = {"neon": "NeonKernelTimer", "opencl": "OpenClKernelTimer"}
SECTIONS = {"optimise": "optimize_measurements", "compile": "loaded_network_measurements"}
Node = dict[str, Any]
Times = dict[str, list[float]]  # nanoseconds, one for each inference


def armnn_json(result: Result, recording: Recording) -> str:
    runs, rows = recording.inferences, result.profile.layers
    windows: dict[int, list[list[Window]]] = defaultdict(lambda: [[] for _ in runs])
    for number, inference in enumerate(runs):
        for window in inference.windows:
            windows[window.row][number].append(window)
    numbers = itertools.count(1)

    def add(parent: Node, name: str, times: Times, **head: str) -> Node:
        """Events are numbered depth first, and a measurement has the number of its event."""
        number = next(numbers)
        event: Node = {**head, "type": "Event"}
        for title, values in times.items():
            raw = [round(value / 1e3, 3) for value in values]
            event[f"{title}_#{number}"] = {"type": "Measurement", "raw": raw, "unit": "us"}
        parent[f"{name}_#{number}"] = event
        return event

    top: Node = {"Graph": [_details(rows[position], str(position)) for position in windows]}
    for name, section in SECTIONS.items():
        if scope := next((each for each in recording.scopes if each.name == name), None):
            add(top, section, _wall_clock([scope.start_ns], [scope.end_ns]))
    starts, ends = [run.start_ns for run in runs], [run.end_ns for run in runs]
    firsts = [run.first_step_ns for run in runs]
    whole = add(top, "inference_measurements", _wall_clock(starts, ends))
    add(whole, "PrepareInputs", _wall_clock(starts, firsts))
    add(whole, "PrepareOutputs", _wall_clock(firsts, firsts))  # done along with the inputs
    execute = add(whole, "Execute", _wall_clock(firsts, ends))
    for position, by_run in windows.items():
        row = rows[position]
        add(execute, f"{_workload(row)}_Execute", _measurements(row, by_run), GUID=str(position))
    return json.dumps({"ArmNN": top}, indent="\t")


def _workload(row: LayerTime) -> str:
    if row.index is None:
        return "CopyMemGeneric"
    name = WORKLOAD_OF.get(row.operator, row.operator.title().replace("_", ""))
    return f"{PREFIXES.get(row.backend, 'Ref')}{name}Workload"


def _details(row: LayerTime, guid: str) -> Node:
    tensors = {
        f"{side} {i}": {"Shape": str(shape).replace(" ", ""), "Num Dims": str(len(shape))}
        for side, shapes in (("Input", row.inputs), ("Output", row.outputs))
        for i, shape in enumerate(shapes)
    }
    name = f"{_workload(row)}_Construct"
    return {"Name": name, "GUID": guid, "Layer": row.name, "Level": row.level, **tensors}


def _wall_clock(starts: list[int], ends: list[int]) -> Times:
    return {
        "Wall clock time": [end - start for start, end in zip(starts, ends)],
        "Wall clock time (Start)": list(starts),
        "Wall clock time (Stop)": list(ends),
    }


def _measurements(row: LayerTime, by_run: list[list[Window]]) -> Times:
    """A layer's time is its share of the clock: less than stop minus start if layers interleave."""
    kernels = dict.fromkeys(window.kernel for run in by_run for window in run)
    timers = {
        f"{TIMERS[row.backend]}/{i}: {kernel}": [
            sum(window.share_ns for window in run if window.kernel == kernel) for run in by_run
        ]
        for i, kernel in enumerate(kernels)
        if row.backend in TIMERS
    }
    starts = [min((window.span[0] for window in run), default=0) for run in by_run]
    ends = [max((window.span[1] for window in run), default=0) for run in by_run]
    shares = [sum(window.share_ns for window in run) for run in by_run]
    return timers | _wall_clock(starts, ends) | {"Wall clock time": shares}
