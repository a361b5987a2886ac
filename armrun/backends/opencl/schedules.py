"""How a convolution is cut into work-items and work-groups: the default, and what to try."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from itertools import product

from armrun.backends.opencl.driver import Device
from armrun.backends.opencl.source import ceil_divide, is_aligned, plain_group
from armrun.compiler import primitives as p
from armrun.compiler.values import FLOAT32

MAX_GROUP = 256
POWERS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
VECTOR_BYTES = 16


@dataclass(frozen=True)
class Schedule:
    """The sizes that conv.cl describes. A depthwise step has only `rows` and `lanes`."""

    rows: int
    vectors: int
    lanes: int
    tiles: int
    parts: int

    @property
    def group(self) -> int:
        return self.lanes * self.tiles * self.parts

    @property
    def shared_vectors(self) -> int:
        return self.group * self.rows * self.vectors if self.parts > 1 else 0

    def fits(self, device: Device) -> bool:
        # Some drivers keep a little local memory for themselves.
        has_room = self.shared_vectors * VECTOR_BYTES <= max(device.local_bytes - 256, 0)
        is_tile = self.rows <= 8 and self.vectors <= 4
        return has_room and is_tile and self.group <= min(device.max_group, MAX_GROUP)

    def __str__(self) -> str:
        return "{}x{} by {}x{}x{}".format(*astuple(self))


@dataclass(frozen=True)
class Product:
    """A `Conv` as `slices` matrix products of `pixels` by `columns` of four channels."""

    slices: int
    pixels: int
    columns: int
    taps: int
    words: int  # floats or fours of bytes, under one tap
    words_at_once: int

    @staticmethod
    def of(step: p.Conv) -> Product:
        sets, channels, *size, depth = step.weights.shape
        unit = 1 if step.input.dtype == FLOAT32 else 4
        words = ceil_divide(depth, unit)
        at_once = 1
        if depth % (4 * unit) == 0 and is_aligned(step.input, 4 * unit):
            at_once = 4
        pixels = math.prod(step.output.shape[:3]) // sets
        columns = ceil_divide(channels // step.groups, 4)
        return Product(sets * step.groups, pixels, columns, math.prod(size), words, at_once)


def signature(step: p.Weighted) -> str:
    """What decides a step's best schedule, as the key of a tuning file."""
    shapes = (step.input.shape, step.weights.shape, step.geometry.stride, step.output.shape)
    sizes = " ".join("x".join(map(str, shape)) for shape in shapes)
    return f"{type(step).__name__.lower()} {step.input.dtype} {sizes}"


def schedule_for(step: p.Weighted, device: Device, tuned: Mapping[str, Schedule]) -> Schedule:
    """The tuned one, or one that small steps share along with its program, or the best guess."""
    if (schedule := tuned.get(signature(step))) and schedule.fits(device):
        return schedule
    group = plain_group(device)
    if step.multiply_adds < device.specialise_from:
        lanes = min(group, 4)
        if isinstance(step, p.Conv):
            return Schedule(4, 1, lanes, min(group // lanes, 4), 1)
        return Schedule(2, 1, group, 1, 1)
    return candidates(step, device)[0]


def candidates(step: p.Weighted, device: Device) -> list[Schedule]:
    """Every schedule worth trying, from the best guess on."""
    if isinstance(step, p.Conv):
        shape = Product.of(step)
        sizes = product((1, 2, 4, 8), (1, 2), (1, 2, 4, 8, 16, 32), POWERS, POWERS[:7])
        found = [s for s in (Schedule(*each) for each in sizes) if _suits(s, shape, device)]
        return sorted(found, key=lambda schedule: _cost(schedule, shape, device))
    wanted = max(step.output.size // 4 // (device.compute_units * 1024), 1)
    groups = [group for group in (128, 64, 256, 32) if group <= device.max_group]
    rows = sorted((1, 2, 4, 8), key=lambda rows: abs(math.log2(rows / min(wanted, 4))))
    return [Schedule(n, 1, group, 1, 1) for group in groups or [plain_group(device)] for n in rows]


def _suits(schedule: Schedule, shape: Product, device: Device) -> bool:
    return (
        min(32, plain_group(device)) <= schedule.group
        and schedule.fits(device)
        and schedule.rows <= shape.pixels
        and schedule.vectors * schedule.lanes < 2 * shape.columns
        and schedule.parts * shape.words_at_once < 2 * max(shape.words, 1)
    )


def _cost(schedule: Schedule, shape: Product, device: Device) -> float:
    rows, vectors, lanes, tiles, parts = astuple(schedule)
    groups = shape.slices * ceil_divide(shape.pixels, rows * tiles)
    groups *= ceil_divide(shape.columns, vectors * lanes)
    turns = shape.taps * ceil_divide(shape.words, shape.words_at_once * parts)
    warps = ceil_divide(groups, device.compute_units) * ceil_divide(schedule.group, 32)
    loads = rows + vectors * shape.words_at_once
    products = rows * vectors * 4 * shape.words_at_once
    traffic = groups * shape.taps * shape.words * 4 * (rows * tiles + vectors * lanes * 4)
    return (
        turns * (200 + warps * (4 * loads + products / 4))
        + warps * rows * vectors * (10 + 12 * (parts > 1))
        + traffic / device.compute_units / 32
    )
