"""Compiles steps for the CPU: chooses their kernels, packs their weights, and writes the image."""

from collections.abc import Collection, Iterator, Sequence

from armrun import native, profiler
from armrun.backends.base import Options, StepInfo
from armrun.backends.cpu import bands, conv, transformer_kernels, winograd
from armrun.backends.cpu.binding import Context, bind
from armrun.backends.cpu.program import Code, CpuProgram
from armrun.backends.cpu.schedule import lay_out
from armrun.backends.cpu.store import Store
from armrun.backends.cpu.target import Target
from armrun.compiler.memory import Arena
from armrun.compiler.precision import with_bfloat_products
from armrun.errors import located
from armrun.ir import primitives as p
from armrun.ir.values import Buffer
from armrun.limits import check_memory

# These only register their bindings.
from . import blocks, depthwise, image_kernels, maps, tensor_kernels  # noqa: F401

CACHED_WEIGHTS_BYTES = 16 << 20  # more than this stay in no cache from one run to the next
BYTES_PER_CYCLE = 16  # through the second-level cache


def select(
    steps: Sequence[p.Step], external: Collection[Buffer], target: Target, options: Options
) -> list[p.Step]:
    steps = list(_in_kernel_forms(steps, target, options))
    steps = list(transformer_kernels.with_tiled_masks(steps, target.isa))
    if options.fuse:
        steps = transformer_kernels.with_quantizing_norms(steps, external)
        return list(bands.chain(steps, external, target.cache_bytes))
    return steps


def _in_kernel_forms(steps: Sequence[p.Step], target: Target, options: Options) -> Iterator[p.Step]:
    bf16_depth = native.traits(target.isa).bf16.depth if options.precision == "bf16" else 0
    for step in steps:
        if not isinstance(step, p.Conv):
            yield step
        elif options.winograd and winograd.pays(step, target.isa, 2 if bf16_depth else 1):
            yield winograd.WinogradConv(**vars(step))
        else:
            yield from conv.prepare(with_bfloat_products(step, bf16_depth), target.isa)


def assemble(
    lowered: p.Lowered, arena: Arena, target: Target, store: Store, on_packed: p.OnStep
) -> CpuProgram:
    context, launches, infos = _context(lowered, arena, target, store), {}, []
    known = set(store.entries)
    work = [part for step in lowered.steps for part in step.parts()]
    store.expected_bytes = sum(map(_packed_bytes, work))
    context.streams_weights = store.expected_bytes > CACHED_WEIGHTS_BYTES
    with profiler.scope("pack"):
        for step in work:
            with located(step.layer or lowered.graph.name):
                launches[step] = launch = bind(step, context)
            name = " ".join(filter(None, (launch.kernel, launch.detail, launch.isa or target.isa)))
            moved = step.bytes_moved
            infos.append(StepInfo(step.layer, name, tuple(step.merged), step.multiply_adds, moved))
            launch.cycles += moved / BYTES_PER_CYCLE
            on_packed(step)
        image = lay_out(lowered.steps, launches, context, target, arena.size_bytes)
    code, numbers = Code(image, context.image.constants), {step: at for at, step in enumerate(work)}
    needs = code.memory(target.threads, lowered.variables)
    check_memory(needs.total_bytes)
    # The first program brings the model's weights. What a later one adds belongs to its shapes.
    added = [x for key, x in code.constants.items() if known and key not in known]
    return CpuProgram(
        lowered.graph,
        infos,
        needs,
        code=code,
        added_bytes=sum(array.nbytes for array in added),
        threads=target.threads,
        variables=list(lowered.variables),
        updates={at: (source, numbers[copy]) for at, (source, copy) in lowered.updates().items()},
        is_counted=lowered.count is not None,
    )


def _context(lowered: p.Lowered, arena: Arena, target: Target, store: Store) -> Context:
    slot, first = native.enum("kArena"), native.enum("kFirstExternal")
    places = {buffer: (slot, offset) for buffer, offset in arena.offsets.items()}
    places.update({buffer: (first + i, 0) for i, buffer in enumerate(lowered.external)})
    places[bands.BAND_INPUT] = (native.enum("kBandInput"), 0)
    places[bands.BAND_OUTPUT] = (native.enum("kBandOutput"), 0)
    return Context(target.isa, places, len(lowered.external), store, target.cache_bytes)


def _packed_bytes(step: p.Step) -> int:
    """Roughly what packing a step's constants will take. Pages that stay unused cost nothing."""
    if not isinstance(step, p.Weighted) or step.weights.buffer.data is None:
        return 0
    growth = 4 if isinstance(step, winograd.WinogradConv | p.Depthwise) else 1.1
    return int(growth * step.weights.size * step.weights.dtype.itemsize) + 16 * step.output.shape[3]
