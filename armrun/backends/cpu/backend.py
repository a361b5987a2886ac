"""Compiles steps for the CPU: chooses their kernels, packs their weights, and writes the image."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence

from armrun import native, profiler
from armrun.backends.base import KernelBackend, Memory, Options, StepInfo
from armrun.backends.cpu import bands, conv, depthwise, general, winograd  # noqa: F401
from armrun.backends.cpu.binding import Context, Launch, bind
from armrun.backends.cpu.program import Code, CpuProgram
from armrun.backends.cpu.schedule import lay_out
from armrun.backends.cpu.store import Store
from armrun.backends.cpu.target import Target
from armrun.compiler import primitives as p
from armrun.compiler.memory import Arena
from armrun.compiler.values import INT8, UINT8, Buffer
from armrun.errors import located
from armrun.limits import check_memory

HELD_BYTES = 2 << 20  # what the arena may grow by, so that threads keep their cache lines
BYTES_PER_CYCLE = 16  # through the second-level cache


class CpuBackend(KernelBackend):
    name = "neon"
    writes_in_place = True

    def __init__(self, options: Options, target: Target | None = None) -> None:
        super().__init__(options)
        self.target = target or Target.here(options)
        self.level, self.store = self.target.isa, Store()
        self.byte = UINT8 if self.target.unsigned_bytes else INT8
        self.held_bytes = HELD_BYTES if self.target.threads > 1 else 0

    def select(self, steps: Sequence[p.Step], external: Collection[Buffer]) -> list[p.Step]:
        steps = list(self._in_kernel_forms(steps))
        if self.options.fuse:
            return list(bands.chain(steps, external, self.target.cache_bytes))
        return steps

    def _in_kernel_forms(self, steps: Sequence[p.Step]) -> Iterator[p.Step]:
        for step in steps:
            if not isinstance(step, p.Conv):
                yield step
            elif self.options.winograd and winograd.pays(step, self.level):
                yield winograd.WinogradConv(**vars(step))
            else:
                yield from conv.prepare(step, self.level)

    def bind(
        self, lowered: p.Lowered, arena: Arena, on_packed: Callable[[p.Step], None]
    ) -> CpuProgram:
        context, launches, infos = self._context(lowered, arena), {}, []
        work = [part for step in lowered.steps for part in step.parts()]
        self.store.expected_bytes = sum(map(_packed_bytes, work))
        with profiler.scope("pack"):
            for step in work:
                with located(step.layer or lowered.graph.name):
                    launches[step] = launch = bind(step, context)
                infos.append(self._describe(step, launch))
                launch.cycles += infos[-1].bytes_moved / BYTES_PER_CYCLE
                on_packed(step)
            image = lay_out(lowered.steps, launches, context, self.target.threads, arena.size_bytes)
        code = Code(image, context.image.constants)
        needs = code.memory(self.target.threads) + Memory(
            state_bytes=sum(tensor.nbytes for tensor in lowered.variables)
        )
        check_memory(needs.total_bytes)
        return CpuProgram(
            lowered.graph,
            infos,
            needs,
            code=code,
            threads=self.target.threads,
            variables=list(lowered.variables),
            is_counted=lowered.count is not None,
        )

    def _context(self, lowered: p.Lowered, arena: Arena) -> Context:
        slot, first = native.enum("kArena"), native.enum("kFirstExternal")
        places = {buffer: (slot, offset) for buffer, offset in arena.offsets.items()}
        places.update({buffer: (first + i, 0) for i, buffer in enumerate(lowered.external)})
        places[bands.BAND_INPUT] = (native.enum("kBandInput"), 0)
        places[bands.BAND_OUTPUT] = (native.enum("kBandOutput"), 0)
        count = len(lowered.external)
        return Context(self.level, places, count, self.store, self.target.cache_bytes)

    def _describe(self, step: p.Step, launch: Launch) -> StepInfo:
        name = " ".join(filter(None, (launch.kernel, launch.detail, launch.isa or self.level)))
        return StepInfo(step.layer, name, tuple(step.merged), step.multiply_adds, step.bytes_moved)


def _packed_bytes(step: p.Step) -> int:
    """Roughly what packing a step's constants will take. Pages that stay unused cost nothing."""
    if not isinstance(step, p.Weighted) or step.weights.buffer.data is None:
        return 0
    growth = 4 if isinstance(step, winograd.WinogradConv | p.Depthwise) else 1.1
    return int(growth * step.weights.size * step.weights.dtype.itemsize) + 16 * step.output.shape[3]
