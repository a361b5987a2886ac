"""The compile driver: every stage from a model's graph to a backend's program, in order.

docs/architecture.md has a row for each number in the comments.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from armrun.backends.base import Backend, KernelBackend, LayerBackend, Program, StepInfo
from armrun.backends.peer import PeerProgram
from armrun.compiler import fusion, matcher, memory, precision
from armrun.compiler.layout import cancel_transposes
from armrun.compiler.lowering import lower
from armrun.compiler.patterns import RULES
from armrun.compiler.specialize import Folded, Resources, Stage, first_stage
from armrun.errors import Error, Unsupported, WrongShapes, require
from armrun.graph import Array, Graph, Layer, Model, Shape, placeholder
from armrun.ir.builder import Builder
from armrun.ir.primitives import Lowered, OnStep, Step, Weighted
from armrun.limits import check_memory
from armrun.planner import placement
from armrun.planner.placement import Fallback, Plan, Segment
from armrun.profiler import scope


def compile_plan(
    graph: Graph,
    arguments: Sequence[Shape | Array],
    backends: Sequence[Backend],
    resources: Resources,
    every_layer: bool = False,
) -> Plan:
    """The plan for inputs of these shapes or values. With `every_layer`, all are outputs.

    `resources` holds the model's variables, so that all its plans get the same tensors for them.
    """
    # 1. Fix the shapes, fold the constants and expand the control flow. The `Stage` that this
    #    gives holds the static graph, and the rest of the graph if a shape depends on data.
    stage = specialize(graph, arguments, resources, prune=not every_layer)
    watched = stage.graph.layers if every_layer else []
    stage.graph.outputs += [tensor for layer in watched for tensor in layer.outputs]
    # 2. Give each layer a backend. `place` calls `compile_graph` for each run of layers.
    with scope("compile"):
        segments, fallbacks = place(stage.graph, backends)
    for tensor in stage.folded:  # the programs have what they need of these constants
        tensor.drop()
    plan = Plan(stage, segments, fallbacks, watched)
    ends = stage.graph.inputs + stage.graph.outputs
    check_memory(plan.memory.total_bytes + sum(tensor.nbytes for tensor in ends))
    return plan


def compile_graph(graph: Graph, backend: Backend) -> Program:
    """One backend's program for a static graph. Raises `Unsupported` if it refuses a layer."""
    if isinstance(backend, LayerBackend):
        program = backend.interpret(graph)
    else:
        assert isinstance(backend, KernelBackend)
        with scope("optimise"):  # stages 3 to 6
            lowered, arena = plan_steps(graph, backend)
        # 7. Pack the weights, and bind each step to a kernel. The CPU's is `codegen.assemble`.
        program = backend.bind(lowered, arena, _releaser(lowered))
    for step in program.steps:
        step.backend = backend.name
    return program


def plan_steps(graph: Graph, backend: KernelBackend) -> tuple[Lowered, memory.Arena]:
    options = backend.options
    # 3. Make one layer of each norm, attention and the like, cancel transposes, and emit steps.
    fused = cancel_transposes(matcher.rewrite(graph, RULES)) if options.fuse else graph
    build = Builder(options.exact, backend.byte, options.fuse)
    build.is_gpu = backend.name == "opencl"
    lowered = lower(fused, build)
    matcher.credit_parts(lowered.steps)
    steps = backend.legalize(lowered.steps)
    # 4. Make fewer and larger steps of them, and give those their precision.
    steps = fusion.optimise(steps, lowered.inputs, lowered.written, options.fuse)
    if backend.precision == "fp16":
        steps = list(precision.with_halves(steps, lowered.external))
    memory.check_extents(steps)
    # 5. Let the backend choose its algorithms.
    steps = backend.select(steps, lowered.external)
    # 6. Place the buffers between the steps in one arena.
    rules = backend.alignment, backend.writes_in_place, backend.held_bytes
    return replace(lowered, graph=graph, steps=steps), memory.plan(steps, lowered.external, *rules)


def specialize(
    graph: Graph, arguments: Sequence[Shape | Array], resources: Resources, prune: bool = True
) -> Stage:
    with scope("optimise"):
        try:
            return first_stage(graph, arguments, resources, prune)
        except Error as error:
            raise WrongShapes(str(error)) from error.__cause__


def place(graph: Graph, backends: Sequence[Backend]) -> tuple[list[Segment], list[Fallback]]:
    return placement.place(graph, backends, compile_graph, refusal)


def refusal(layer: Layer, backend: Backend) -> str | None:
    """Why a backend cannot run this layer of a static graph, or None if it can."""
    if isinstance(backend, LayerBackend):
        return backend.refusal(layer)
    assert isinstance(backend, KernelBackend)
    graph = Graph(layer.name, [], layer.outputs, [layer])
    graph.inputs = [tensor for tensor in graph.free_tensors() if not tensor.is_variable]
    try:
        backend.check(*plan_steps(graph, backend))
    except Unsupported as error:
        return str(error).removeprefix(f"{layer}: ")
    return None


def whole_file_plan(
    model: Model, graph: Graph, shapes: Sequence[Shape], backend: Any, every_layer: bool
) -> Plan:
    """A peer takes the file itself, past every stage."""
    fits = model.content is not None and model.format == backend.format
    require(fits, f"the backend {backend.name} needs a .{backend.format} file of less than 2 GiB")
    watched = graph.layers if every_layer else []
    outputs = graph.outputs + [tensor for layer in watched for tensor in layer.outputs]
    inputs = [placeholder(tensor, tuple(shape)) for tensor, shape in zip(graph.inputs, shapes)]
    sized = replace(graph, inputs=inputs, outputs=outputs)
    steps = [StepInfo(None, "whole model", backend=backend.name)]
    place = {"backend": backend, "subgraph": model.graphs.index(graph), "keep_all": every_layer}
    program = PeerProgram(sized, steps, content=bytes(model.content), **place)
    return Plan(Stage(sized), [Segment(backend, program)], [], watched)


def _releaser(lowered: Lowered) -> OnStep:
    """Lets weights that were computed, such as float16 ones widened, go as soon as they are packed.

    So they and their packed copy are never both whole.
    """
    for layer in lowered.graph.layers:
        for tensor in layer.inputs:
            if isinstance(tensor, Folded):
                tensor.drop()
    steps = (part for step in lowered.steps for part in step.parts())
    last_reader = {view.buffer: step for step in steps for view in step.reads()}

    def release(step: Step) -> None:
        weights = step.weights.buffer if isinstance(step, Weighted) else None
        if weights and weights.data is not None and last_reader[weights] is step:
            weights.data = np.empty(0)

    return release
