"""A profile with the structure and event names of Arm NN's profiler, for scripts that read those.

"Neon" in a name is Arm NN's word for its fast CPU backend. The ISA that really ran ends each
CPU kernel's name, and is in each entry of "Graph".
"""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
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


@dataclass
class Event:
    name: str
    measurements: dict[str, list[float]]  # nanoseconds, one for each inference
    children: "list[Event]" = field(default_factory=list)
    guid: str | None = None


def armnn_json(result: Result, recording: Recording) -> str:
    runs, rows = recording.inferences, result.profile.layers
    windows: dict[int, list[list[Window]]] = defaultdict(lambda: [[] for _ in runs])
    for number, inference in enumerate(runs):
        for window in inference.windows:
            windows[window.row][number].append(window)
    graph, workloads = [], []
    for position, by_run in windows.items():
        row, guid = rows[position], str(position)
        graph.append(_details(row, guid))
        measurements = _measurements(row, by_run)
        workloads.append(Event(f"{_workload(row)}_Execute", measurements, guid=guid))

    starts, ends = [run.start_ns for run in runs], [run.end_ns for run in runs]
    firsts = [run.first_step_ns for run in runs]
    parts = [
        Event("PrepareInputs", _wall_clock(starts, firsts)),
        Event("PrepareOutputs", _wall_clock(firsts, firsts)),  # done along with the inputs
        Event("Execute", _wall_clock(firsts, ends), workloads),
    ]
    events = [
        Event(section, _wall_clock([scope.start_ns], [scope.end_ns]))
        for name, section in SECTIONS.items()
        for scope in [scope for scope in recording.scopes if scope.name == name][:1]
    ]
    events.append(Event("inference_measurements", _wall_clock(starts, ends), parts))
    body = _numbered(events, itertools.count(1))
    return json.dumps({"ArmNN": {"Graph": graph, **body}}, indent="\t")


def _workload(row: LayerTime) -> str:
    if row.index is None:
        return "CopyMemGeneric"
    name = WORKLOAD_OF.get(row.operator, row.operator.title().replace("_", ""))
    return f"{PREFIXES.get(row.backend, 'Ref')}{name}Workload"


def _details(row: LayerTime, guid: str) -> dict[str, Any]:
    tensors = {
        f"{side} {i}": {"Shape": str(shape).replace(" ", ""), "Num Dims": str(len(shape))}
        for side, shapes in (("Input", row.inputs), ("Output", row.outputs))
        for i, shape in enumerate(shapes)
    }
    name = f"{_workload(row)}_Construct"
    return {"Name": name, "GUID": guid, "Layer": row.name, "Level": row.level, **tensors}


def _wall_clock(starts: list[int], ends: list[int]) -> dict[str, list[float]]:
    return {
        "Wall clock time": [end - start for start, end in zip(starts, ends)],
        "Wall clock time (Start)": list(starts),
        "Wall clock time (Stop)": list(ends),
    }


def _measurements(row: LayerTime, by_run: list[list[Window]]) -> dict[str, list[float]]:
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


def _numbered(events: list[Event], numbers: Iterator[int]) -> dict[str, Any]:
    """Events are numbered depth first, and a measurement has the number of its event."""
    document = {}
    for event in events:
        number = next(numbers)
        body: dict[str, Any] = {"GUID": event.guid} if event.guid else {}
        body["type"] = "Event"
        for name, values in event.measurements.items():
            raw = [round(value / 1e3, 3) for value in values]
            body[f"{name}_#{number}"] = {"type": "Measurement", "raw": raw, "unit": "us"}
        document[f"{event.name}_#{number}"] = body | _numbered(event.children, numbers)
    return document
