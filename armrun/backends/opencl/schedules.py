"""How a convolution is cut into work-items and work-groups: the default, and what to try."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import lru_cache
from itertools import product

from armrun.arithmetic import ceil_divide
from armrun.backends.opencl.driver import Device
from armrun.backends.opencl.source import is_aligned, plain_group
from armrun.ir import primitives as p

MAX_GROUP = 256
POWERS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
VECTOR_BYTES = 16
MOBILE_SUMS = 32  # half of a Mali work-item's registers; the operands need the rest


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
    def sums(self) -> int:
        return 4 * self.rows * self.vectors

    @property
    def suits_mobile(self) -> bool:
        """A row also needs an address and its inputs, and large groups get fewer registers."""
        return self.sums <= MOBILE_SUMS and self.rows <= 4 and self.parts == 1 and self.group <= 64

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
    def of(step: p.Conv) -> "Product":
        sets, channels, *size, depth = step.weights.shape
        unit = 1 if step.input.dtype.kind == "f" else 4
        words = ceil_divide(depth, unit)
        at_once = 4 if depth % (4 * unit) == 0 and is_aligned(step.input, 4 * unit) else 1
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


def candidates(step: p.Weighted, device: Device) -> Sequence[Schedule]:
    """Every schedule worth trying, from the best guess on."""
    if isinstance(step, p.Conv):
        return _ranked(Product.of(step), device)
    # Longer rows share more loads, once there is enough work to fill the device.
    fills = step.output.size >= device.compute_units * 2048
    rows = (4, 2, 8, 1) if fills and step.geometry.stride[1] == 1 else (2, 1, 4, 8)
    groups = [group for group in (64, 32, 128, 256) if group <= device.max_group]
    return [Schedule(n, 1, group, 1, 1) for group in groups or [plain_group(device)] for n in rows]


def trials(step: p.Weighted, device: Device, current: Schedule) -> list[Schedule]:
    """The candidates in the order to time them. Smaller tiles come early: large ones may spill."""
    others = [each for each in candidates(step, device) if each != current]
    smaller = [[x for x in others if x.sums * by == current.sums][:1] for by in (2, 4)]
    return list(dict.fromkeys([current, *others[:1], *smaller[0], *smaller[1], *others]))


@lru_cache(maxsize=256)
def _ranked(shape: Product, device: Device) -> list[Schedule]:
    groups = [
        (lanes, tiles, parts)
        for lanes, tiles, parts in product(POWERS[:6], POWERS, POWERS[:7])
        if min(32, plain_group(device)) <= lanes * tiles * parts <= MAX_GROUP
        and parts * shape.words_at_once < 2 * shape.words
    ]
    found = (
        Schedule(rows, vectors, *group)
        for rows, vectors, group in product((1, 2, 4, 8), (1, 2), groups)
        if rows <= shape.pixels and vectors * group[0] < 2 * shape.columns
    )
    fitting = (schedule for schedule in found if schedule.fits(device))
    ranked = sorted(fitting, key=lambda schedule: _cycles(schedule, shape, device))
    return sorted(ranked, key=lambda each: not each.suits_mobile) if device.is_mobile else ranked


def _cycles(schedule: Schedule, shape: Product, device: Device) -> float:
    """A model of the time, in which 32 work-items run as one warp.

    The weights are a least-squares fit to 5,000 timings on an H100, of the layers of MobileNet v2
    and ResNet-18 in both types and at batches 1 and 32.
    """
    rows, vectors, lanes, tiles, parts = vars(schedule).values()
    groups = shape.slices * ceil_divide(shape.pixels, rows * tiles)
    groups *= ceil_divide(shape.columns, vectors * lanes)
    warps = ceil_divide(groups, device.compute_units) * ceil_divide(schedule.group, 32)
    turns = shape.taps * ceil_divide(shape.words, shape.words_at_once * parts)
    # How many cache lines a warp touches in a turn.
    warp_tiles = min(tiles, 32 // lanes)
    warp_parts = 32 // (lanes * warp_tiles)
    input_lines = rows * warp_tiles * ceil_divide(warp_parts, 8)
    weight_lines = vectors * shape.words_at_once * warp_parts * ceil_divide(lanes, 8)

    turn = 2.4 * rows * vectors * shape.words_at_once + 0.13 * input_lines + 0.6 * weight_lines
    stores = 3.1 * rows * vectors / parts * (32 // lanes)
    latency = 325 * turns + 100 * rows * vectors
    return latency + warps * (turns * turn + 2.5 * shape.taps * rows + stores)
