"""The half of the builder that holds the steps, and stores and moves elements."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from armrun.graph import DType, Graph, Layer
from armrun.ir import primitives as p
from armrun.ir.values import INT8, UINT8, Buffer, Scalar, Value, View, constant
from armrun.limits import check_shape


@dataclass(frozen=True)
class Padding:
    """How a buffer was made from a smaller view."""

    source: View
    widths: tuple[p.Pair, ...]
    value: float
    layer: Layer | None


class Emitter:
    """Appends steps and returns views of their results.

    Dot-product instructions want bytes of one type, `byte`. A step that works in that type gives
    its result back through a flip of the top bit. The next such step reads from before the flip,
    which leaves it unused, so a chain of them flips only at its ends.
    """

    # Appends a subgraph's steps, and gives its outputs. compiler/lowering.py provides it.
    call: Callable[[Graph, Sequence[View]], list[View]]

    def __init__(self, exact: bool = False, byte: DType = INT8, fuse: bool = True) -> None:
        self.exact, self.byte, self.fuse = exact, byte, fuse
        self.steps: list[p.Step] = []
        self.layer: Layer | None = None
        self._before_flip: dict[Buffer, Buffer] = {}
        self._after_flip: dict[Buffer, Buffer] = {}
        self._quantized: dict[object, tuple[View, View, View]] = {}
        self._paddings: dict[Buffer, Padding] = {}
        self._packed: dict[Buffer, Any] = {}  # the `PackPlanes` that made each

    def emit(self, step: p.Step) -> None:
        if all(not view.size for view in step.writes()) and step.written:
            return
        step.layer = self.layer
        self.steps.append(step)

    def empty(self, shape: Sequence[int], dtype: Any, mutable: bool = False) -> View:
        """A new buffer. It must be `mutable` if it is to be written after it has been read."""
        shape, dtype = tuple(map(int, shape)), np.dtype(dtype)
        check_shape(shape, dtype.itemsize)
        return View.new(shape, dtype, mutable)

    def make(self, kind: Any, x: View, shape: Sequence[int], dtype: Any, /, **fields: Any) -> View:
        """Emits a step of this kind from x to a new buffer."""
        result = self.empty(shape, dtype)
        self.emit(kind(input=x, output=result, **fields))
        return result

    def assign(self, target: View, value: Any) -> View:
        """Writes a number, a view or an expression to `target`, broadcast to its shape."""
        if not isinstance(value, Value):
            value = constant(np.asarray(value).astype(target.dtype))
        if isinstance(value, View) and value.dtype == target.dtype:
            self.emit(p.Copy(input=value.broadcast_to(target.shape), output=target))
        else:
            value = value.astype(target.lane).substitute(self._read)
            for view in value.views():
                view.broadcast_to(target.shape)
            self.emit(p.Map(value=value, output=target))
        return target

    def store(self, value: Value, dtype: Any = None) -> View:
        """The value as a view, computed now if it is an expression or of another type."""
        dtype = value.dtype if dtype is None else np.dtype(dtype)
        if isinstance(value, View) and value.dtype == dtype:
            return value
        if isinstance(value, Scalar):
            return constant(np.full(value.shape, value.value).astype(dtype))
        return self.assign(self.empty(value.shape, dtype), value)

    def copy(self, value: Value, mutable: bool = False) -> View:
        """The value as it is now, in a dense buffer of its own."""
        if isinstance(value, View) and not mutable and (source := self.unflipped(value)) != value:
            return self.flipped(self.copy(source), value.dtype)
        return self.assign(self.empty(value.shape, value.dtype, mutable), value)

    def dense(self, value: Value, dtype: Any = None) -> View:
        view = self.store(value, dtype)
        if view.is_dense:
            return view
        if view.data is not None and view.nbytes <= view.buffer.size_bytes:
            return constant(view.data)
        return self.copy(view)

    def reshape(self, value: Value, shape: Sequence[int]) -> View:
        view = self.store(value)
        return view.reshaped(shape) or self.reshape(self.dense(view), shape)

    def bitcast(self, value: Value, dtype: Any) -> View:
        """The same bytes, flat, as another type. A complex64 is two float32."""
        view, dtype = self.dense(value), np.dtype(dtype)
        old, new = view.dtype.itemsize, dtype.itemsize
        if view.walk or view.offset * old % new or view.buffer in self._before_flip:
            view = self.assign(self.empty(view.shape, view.dtype), view)
        return View(view.buffer, dtype, (view.size * old // new,), (1,), view.offset * old // new)

    def concatenate(self, parts: Sequence[Value], axis: int) -> View:
        dtype, axis = parts[0].dtype, axis % parts[0].rank
        views = [self.store(parts[0])]
        for view in map(self.store, parts[1:]):
            # A split that is joined again is its source, whose producer can then write in place.
            last, shape = views[-1], list(view.shape)
            shape[axis] += last.shape[axis]
            both = last.restride(shape, last.strides)
            rest = both[(slice(None),) * axis + (slice(last.shape[axis], None),)]
            views[-1:] = [both] if vars(rest) == vars(view) else [last, view]
        sources = [self.unflipped(view) for view in views]
        if any(source.dtype != dtype for source in sources) and dtype != self.byte:
            return self.flipped(self.concatenate([self.native(v) for v in views], axis), dtype)
        shape = list(views[0].shape)
        shape[axis] = sum(view.shape[axis] for view in views)
        result, at = self.empty(shape, dtype), 0
        for view in views:
            place = (slice(None),) * axis + (slice(at, at + view.shape[axis]),)
            self.assign(result[place], view)
            at += view.shape[axis]
        return result

    def pad(self, value: Value, widths: Sequence[Sequence[int]], fill: Any = 0) -> View:
        """Adds (before, after) elements on each axis. `fill` is a number or a scalar view."""
        view = self.store(value)
        pairs = tuple((int(before), int(after)) for before, after in widths)
        if not any(map(any, pairs)):
            return view
        if isinstance(fill, View) and fill.data is not None:
            fill = fill.data.item()
        if not isinstance(fill, Value) and (source := self.unflipped(view)) != view:
            fill = int(fill) + flip_offset(view.dtype, source.dtype)
            return self.flipped(self.pad(source, pairs, fill), view.dtype)
        result = self.empty([sum(pair, n) for pair, n in zip(pairs, view.shape)], view.dtype)
        inside = result
        for axis, (before, _) in enumerate(pairs):
            lead, stop = (slice(None),) * axis, before + view.shape[axis]
            self.assign(inside[(*lead, slice(before))], fill)
            self.assign(inside[(*lead, slice(stop, None))], fill)
            inside = inside[(*lead, slice(before, stop))]
        self.assign(inside, view)
        if not isinstance(fill, Value) and not view.buffer.is_mutable and self.fuse:
            self._paddings[result.buffer] = Padding(view, pairs, fill, self.layer)
        return result

    def unflipped(self, view: View) -> View:
        """Where the view's bytes were before their flip, or the view itself."""
        buffer = self._before_flip.get(view.buffer)
        return view.on(buffer, self.byte) if buffer else view

    def flipped(self, view: View, dtype: DType) -> View:
        """Gives a new buffer of `byte` values back as `dtype`, 128 lower or higher."""
        if view.dtype == dtype:
            return view
        result = self._flip(view, dtype)
        self._before_flip[result.buffer] = view.buffer
        return result

    def native(self, value: Value) -> View:
        """8-bit values in the type `byte`, and any other as it is."""
        view = self.unflipped(self.store(value))
        if view.dtype not in (INT8, UINT8) or view.dtype == self.byte:
            return view
        if view.data is not None:
            return constant((view.data.view(UINT8) ^ 0x80).view(self.byte))
        if view.buffer.is_mutable or not view.is_whole:
            return self._flip(self.dense(view), self.byte)
        if view.buffer not in self._after_flip:
            self._after_flip[view.buffer] = self._flip(view, self.byte).buffer
        return view.on(self._after_flip[view.buffer], self.byte)

    def _flip(self, view: View, dtype: DType) -> View:
        return self.make(p.Lookup, view, view.shape, dtype, table=p.FLIP.view(dtype))

    def _read(self, view: View) -> Value:
        source = self.unflipped(view)
        return view if source is view else source - flip_offset(view.dtype, source.dtype)

    @contextmanager
    def repeat(self, count: int) -> Iterator[Callable[[View], View]]:
        """Runs the steps made inside `count` times. It yields `turn`: turn(x) is x[i] on turn i.

        What one turn hands to the next lives in a mutable buffer.
        """
        start, first = p.Label(), len(self.steps)
        self.emit(start)
        with self.branch():
            yield lambda x: replace(x.restride(x.shape[1:], x.strides[1:]), walk=x.strides[0])
        self.emit(p.Repeat(target=start, count=count))
        if not count:
            del self.steps[first:]

    @contextmanager
    def branch(self) -> Iterator[None]:
        """Encloses steps that may not run, so that nothing after them reuses their results."""
        known = dict(self._after_flip), dict(self._quantized)
        yield
        self._after_flip, self._quantized = known


def flip_offset(logical: DType, stored: DType) -> int:
    """What is added to a byte of one type when it is stored as the other."""
    return 0 if logical == stored else 128 if stored == UINT8 else -128
