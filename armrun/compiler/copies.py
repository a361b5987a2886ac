"""Moves copies out of loops, and removes those whose two sides can be one."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from armrun.compiler.dataflow import Flow, credit, enclosing_loops, relocate
from armrun.ir import primitives as p
from armrun.ir.values import Buffer, Value, View

MAX_USERS = 64  # a buffer with more stays where it is, which keeps the pass linear


def hoist_copies(steps: Sequence[p.Step]) -> list[p.Step]:
    """A copy that does the same on every turn of a loop runs once, before it."""
    writes = [(view.buffer, at) for at, step in enumerate(steps) for view in step.writes()]
    last_write, write_count = dict(writes), Counter(buffer for buffer, _ in writes)
    places: dict[p.Step, float] = {}
    for at, (step, loops) in enumerate(zip(steps, enclosing_loops(steps))):
        places[step] = at
        if not loops or not isinstance(step, p.Copy) or step.input.walk or step.output.walk:
            continue
        start, target = loops[-1][0], step.output.buffer
        is_fixed = last_write.get(step.input.buffer, -1) < start
        if is_fixed and write_count[target] == 1 and not target.is_mutable:
            places[step] = start - 0.5
    return sorted(steps, key=places.__getitem__)


def remove_copies(flow: Flow) -> None:
    """Runs last: afterwards one part of a buffer may be written after another has been read."""
    for at, step in flow:
        if isinstance(step, p.Copy):
            _read_from_source(flow, at, step)
    overwritten = _overwritten(flow)
    # Backwards, so that the parts of nested concatenations move only once.
    for at in sorted(flow.steps, reverse=True):
        step, region = flow.steps[at], flow.regions[at]
        if not isinstance(step, p.Copy) or (step.output.buffer, region) in overwritten:
            continue
        if _write_to_target(flow, at, step) and (step.input.buffer, region) in overwritten:
            overwritten.add((step.output.buffer, region))


def _overwritten(flow: Flow) -> set[tuple[Buffer, int]]:
    """The buffers, with a region, whose writes must keep their order.

    Writes that add up to a buffer's size are its parts: if they overlapped, some of it would have
    no value.
    """
    writes = defaultdict(list)
    for at, step in flow:
        for view in step.writes():
            writes[view.buffer, flow.regions[at]].append(view)
    found = set()
    for (buffer, region), views in writes.items():
        are_all = len(views) == len(flow.writers[buffer]) and not any(view.walk for view in views)
        if len(views) > 1 and not (are_all and sum(x.nbytes for x in views) == buffer.size_bytes):
            found.add((buffer, region))
    return found


def _read_from_source(flow: Flow, at: int, copy: p.Copy) -> None:
    """A dense copy of something that does not change is only another name for it."""
    source, target = copy.input, copy.output.buffer
    if not source.is_dense or source.buffer.is_mutable or source.buffer.data is not None:
        return
    if copy.output.is_whole and flow.writers[target] == {at}:
        _move(flow, at, target, source)


def _write_to_target(flow: Flow, at: int, copy: p.Copy) -> bool:
    """The producers of a copy's source write where it would have put their results."""
    source, target = copy.input, copy.output
    is_free = not target.buffer.is_mutable and target.buffer is not source.buffer
    is_computed = source.is_whole and bool(flow.writers[source.buffer])
    return is_free and is_computed and _move(flow, at, source.buffer, target)


def _move(flow: Flow, at: int, buffer: Buffer, layout: View) -> bool:
    """Drops the copy at `at` and puts `buffer` at `layout`, if all its other users allow it."""
    is_busy = len(flow.writers[buffer]) + len(flow.readers[buffer]) > MAX_USERS
    if buffer.is_mutable or buffer in flow.external or is_busy:
        return False
    moved = {}
    for user in sorted((flow.writers[buffer] | flow.readers[buffer]) - {at}):
        step = flow.regions[user] == flow.regions[at] and _moved(flow.steps[user], buffer, layout)
        if not step:
            return False
        moved[user] = step
    copy = flow.remove(at)
    for user, step in moved.items():
        flow.put(user, step)
    if moved:
        credit(next(iter(moved.values())), copy)
    return True


def _moved(step: p.Step, buffer: Buffer, layout: View) -> p.Step | None:
    changes: dict[str, Any] = {}
    for name, value in vars(step).items():
        if not isinstance(value, Value):
            continue
        views: dict[View, View] = {}
        for view in value.views():
            new = relocate(view, layout) if view.buffer is buffer else view
            if new is None or not (new is view or layout.is_dense or _takes(step, name, new)):
                return None
            views[view] = new
        changes[name] = value.substitute(views.__getitem__)
    return replace(step, **changes)


def _takes(step: p.Step, field: str, view: View) -> bool:
    """Whether a step's kernel accepts this view, which may have gaps, for that field."""
    if isinstance(step, p.Map | p.Copy):
        return True
    if isinstance(step, p.Conv) and field == "input":
        return view.is_even
    is_spaced = isinstance(step, p.Weighted) and field in ("output", "residual")
    return view.is_even if is_spaced else view.is_dense
