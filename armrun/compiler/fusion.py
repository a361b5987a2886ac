"""The passes that make fewer and larger steps, in their order. None changes an integer result."""

from collections.abc import Collection, Sequence

from armrun.compiler.copies import hoist_copies, remove_copies
from armrun.compiler.dataflow import Flow
from armrun.compiler.epilogues import fold_softmax_scales, fuse_epilogue
from armrun.compiler.inlining import inline_maps, join_lookups
from armrun.ir.primitives import Step
from armrun.ir.values import Buffer


def optimise(
    steps: Sequence[Step], inputs: Collection[Buffer], outputs: Collection[Buffer], fuse: bool
) -> list[Step]:
    """Steps that give the same `outputs`, among which are the variables. It uses up `steps`."""
    flow = Flow(hoist_copies(steps) if fuse else steps, [*inputs, *outputs])
    flow.prune(outputs)
    if fuse:
        join_lookups(flow)
        flow.prune(outputs)
        for at, _ in flow:
            fuse_epilogue(flow, at)
        fold_softmax_scales(flow)
        for at, _ in flow:
            inline_maps(flow, at)
            fuse_epilogue(flow, at)  # an activation that took several layers is now one map
        remove_copies(flow)
    for _, step in flow:
        step.merged = [layer for layer in dict.fromkeys(step.merged) if layer is not step.layer]
    return [step for _, step in flow]
