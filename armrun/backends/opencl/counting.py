"""Turns a WHILE that only counts into a `Repeat`, which a device runs with no word to the host.

Keras writes its recurrent layers as such loops.
"""

from collections.abc import Sequence

from armrun.errors import Error
from armrun.graph import Graph, Layer, Tensor
from armrun.ir import primitives as p
from armrun.ops.evaluate import run_graph
from armrun.ops.flow.control import If, While

MAX_TURNS = 10_000


def with_counted_loops(steps: Sequence[p.Step]) -> list[p.Step]:
    """Only innermost loops change, because a `Repeat` holds no other control."""
    result: list[p.Step | None] = list(steps)
    control = [(at, step) for at, step in enumerate(steps) if isinstance(step, p.Control)]
    for (_, start), (test_at, test), (back_at, back) in zip(control, control[1:], control[2:]):
        is_loop = isinstance(test, p.Jump) and isinstance(back, p.Jump) and back.target is start
        if is_loop and isinstance(start, p.Label) and back.layer and (count := turns(back.layer)):
            result[test_at] = None
            result[back_at] = p.Repeat(target=start, count=count, layer=back.layer)
    return [step for step in result if step]


def turns(layer: Layer) -> int | None:
    """How often a loop runs, if its constants decide that. It runs the counters alone."""
    loop = layer.operator
    assert isinstance(loop, While)
    condition, body = loop.condition, loop.body
    updates = dict(zip(body.inputs, body.outputs))
    inputs, read = list[Tensor](), condition.free_tensors()
    counters = Graph("", [], [], [])
    while more := [tensor for tensor in read if tensor not in inputs]:
        inputs += more
        counters = _part(body, inputs, [updates.get(tensor, tensor) for tensor in inputs])
        read = counters.free_tensors()
    given = dict(zip(body.inputs, layer.given_inputs))
    if not all(given[tensor].is_constant for tensor in inputs):
        return None
    if not all(map(_is_counting, condition.layers + counters.layers)):
        return None
    condition = _part(condition, inputs, condition.outputs)
    values = [given[tensor].values.reshape(tensor.shape) for tensor in inputs]
    try:
        for turn in range(MAX_TURNS + 1):
            if not run_graph(condition, values)[0].item():
                return turn
            values = run_graph(counters, values)
    except Error:
        pass  # the backend that takes the loop reports it, when it happens
    return None


def _part(graph: Graph, inputs: list[Tensor], outputs: list[Tensor]) -> Graph:
    """The layers that these outputs need."""
    needed, layers = set(outputs), []
    for layer in reversed(graph.layers):
        if needed.intersection(layer.outputs):
            layers.append(layer)
            needed.update(layer.given_inputs)
    return Graph("", list(inputs), outputs, layers[::-1])


def _is_counting(layer: Layer) -> bool:
    """Plain integers are quick to work out, and come out the same on every backend."""
    return not isinstance(layer.operator, While | If) and all(
        tensor.dtype.kind in "iub" and tensor.size == 1 and not tensor.is_quantized
        for tensor in layer.given_inputs + layer.outputs
    )
