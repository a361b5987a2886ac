"""The native CPU backend: lowers a graph, fuses it, packs its weights and plans its windows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from armrun import native, profiler
from armrun.backends import default_threads
from armrun.backends.base import Backend, Memory, Options, Program, StepInfo
from armrun.backends.cpu import bands, conv, depthwise, general, peak, schedule, winograd  # noqa: F401
from armrun.backends.cpu.binding import Context, Launch, Store, bind
from armrun.backends.cpu.program import CpuProgram
from armrun.compiler import fusion, memory
from armrun.compiler import primitives as p
from armrun.compiler.builder import Builder
from armrun.compiler.values import INT8, UINT8, Buffer
from armrun.errors import Error, Unsupported, located
from armrun.graph import Graph, Layer
from armrun.limits import check_memory
from armrun.ops.lowering import lower
from armrun.ops.specialize import Folded

LEVELS = ("neon", "dotprod", "i8mm", "avx2", "avx512", "avx512vnni", "portable")
HELD_BYTES = 2 << 20  # what the arena may grow by, so that threads keep their cache lines
BYTES_PER_CYCLE = 16  # through the second-level cache


def levels() -> list[str]:
    """The instruction sets that this CPU runs, best first."""
    return native.library().armrun_levels().decode().split()


def features() -> list[str]:
    return native.library().armrun_features().decode().split()


def measure_limits(options: Options) -> peak.Limits:
    backend = CpuBackend(options)
    return peak.measure(backend.level, backend.threads)


def _packed_bytes(step: p.Step) -> int:
    """Roughly what packing a step's constants will take. Pages that stay unused cost nothing."""
    if not isinstance(step, p.Weighted) or step.weights.data is None:
        return 0
    growth = 4 if isinstance(step, winograd.WinogradConv | p.Depthwise) else 1.1
    return int(growth * step.weights.data.nbytes) + 16 * step.output.shape[3]


class CpuBackend(Backend):
    name = "neon"

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.level = options.isa.lower() if options.isa else levels()[0]
        if self.level not in LEVELS:
            raise Error(f"unknown instruction set {options.isa!r}; choose from {', '.join(LEVELS)}")
        if self.level not in levels():
            raise Error(f"this CPU lacks {self.level}; it runs {', '.join(levels())}")
        # Threads past the cores would only take turns, and hold up those that wait for them.
        self.threads = min(options.threads, max(default_threads(), 2))

    def _builder(self) -> Builder:
        byte = UINT8 if native.traits(self.level).unsigned_bytes else INT8
        return Builder(self.options.exact, byte, self.options.fuse)

    def refusal(self, layer: Layer) -> str | None:
        given = dict.fromkeys(layer.given_inputs)
        inputs = [tensor for tensor in given if tensor.data is None and not tensor.is_variable]
        try:
            self.compile(Graph(layer.name, inputs, layer.outputs, [layer]))
        except Unsupported as error:
            return str(error).removeprefix(f"{layer}: ")
        return None

    def compile(self, graph: Graph) -> Program:
        with profiler.scope("optimise"):
            lowered = lower(graph, self._builder())
            counts = [lowered.count] if lowered.count else []
            written = [
                view.buffer for view in (*lowered.outputs, *counts, *lowered.variables.values())
            ]
            read = [view.buffer for view in lowered.inputs]
            steps = fusion.optimise(lowered.steps, read, written, self.options.fuse)
            memory.check_extents(steps)
            steps = list(self._prepared(steps))
            if self.options.fuse:
                steps = list(bands.chain(steps, read + written))
            held = HELD_BYTES if self.threads > 1 else 0
            arena = memory.plan(steps, read + written, in_place=True, held_bytes=held)
        with profiler.scope("pack"):
            context, launches = self._bind(graph, steps, arena, read + written)
            timetable = schedule.lay_out(steps, launches, context, self.threads)
        constants = list(context.store.arrays.values())
        needs = Memory(
            weights_bytes=sum(array.nbytes for array in constants),
            state_bytes=sum(tensor.nbytes for tensor in lowered.variables),
            scratch_bytes=arena.size_bytes + self.threads * timetable.scratch_bytes,
        )
        check_memory(needs.total_bytes)
        return CpuProgram(
            graph,
            [self._describe(step, launch) for step, launch in launches.items()],
            needs,
            schedule=timetable,
            constants=constants,
            arena_bytes=arena.size_bytes,
            threads=self.threads,
            variables=list(lowered.variables),
            is_counted=bool(counts),
        )

    def _bind(
        self, graph: Graph, steps: Sequence[p.Step], arena: memory.Plan, external: list[Buffer]
    ) -> tuple[Context, dict[p.Step, Launch]]:
        slot, first = native.enum("kArena"), native.enum("kFirstExternal")
        places = {buffer: (slot, offset) for buffer, offset in arena.offsets.items()}
        places.update({buffer: (first + i, 0) for i, buffer in enumerate(external)})
        places[bands.BAND_INPUT] = (native.enum("kBandInput"), 0)
        places[bands.BAND_OUTPUT] = (native.enum("kBandOutput"), 0)
        chains = (step.steps if isinstance(step, bands.Chain) else [step] for step in steps)
        work = [step for chain in chains for step in chain if not isinstance(step, p.Control)]
        context, launches = Context(self.level, places, Store(sum(map(_packed_bytes, work)))), {}
        # Weights that were computed, such as float16 ones widened, go as soon as they are packed.
        for layer in graph.layers:
            for tensor in layer.inputs:
                if isinstance(tensor, Folded):
                    tensor.drop()
        last_reader = {view.buffer: step for step in work for view in step.reads()}
        for step in work:
            with located(step.layer or graph.name):
                launches[step] = bind(step, context)
            launches[step].cycles += step.bytes_moved / BYTES_PER_CYCLE
            weights = step.weights.buffer if isinstance(step, p.Weighted) else None
            if weights and weights.data is not None and last_reader[weights] is step:
                weights.data = np.empty(0)
        return context, launches

    def _prepared(self, steps: Sequence[p.Step]) -> Iterator[p.Step]:
        traits = native.traits(self.level)
        for step in steps:
            if not isinstance(step, p.Conv):
                yield step
            elif self.options.winograd and winograd.pays(step, traits):
                yield winograd.WinogradConv(**vars(step))
            else:
                yield from conv.prepare(step, traits)

    def _describe(self, step: p.Step, launch: Launch) -> StepInfo:
        name = " ".join(filter(None, (launch.kernel, launch.detail, launch.level or self.level)))
        return StepInfo(step.layer, name, tuple(step.merged), step.multiply_adds, step.bytes_moved)
