"""The `opencl` backend: builds a kernel for each step, and uploads its weights."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from ctypes import c_void_p
from dataclasses import replace
from weakref import WeakValueDictionary

from armrun import native, profiler
from armrun.arithmetic import ceil_divide
from armrun.backends.base import KernelBackend, Memory, Options, StepInfo
from armrun.backends.opencl import cache, tuning
from armrun.backends.opencl.counting import with_counted_loops
from armrun.backends.opencl.driver import USE_LESS, Device, Handle, choose_device, devices
from armrun.backends.opencl.kernels import kernel_for
from armrun.backends.opencl.program import Launch, Loop, OpenClProgram
from armrun.backends.opencl.schedules import Schedule
from armrun.backends.opencl.source import Kernel
from armrun.compiler.memory import Arena
from armrun.errors import Unsupported, located
from armrun.ir import primitives as p
from armrun.ir.values import INT8, INT32, Buffer, View


class OpenClBackend(KernelBackend):
    name = "opencl"
    precisions = ("fp32", "fp16")
    byte = INT8
    alignment = 256  # a whole number of cache lines on every GPU

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.device = choose_device(options.device)
        self.level = self.device.name
        self.context = cache.context(self.device.index)
        self.schedules: Mapping[str, Schedule] = tuning.stored_schedules(self.device)
        # Constants by their content, so that a network's shapes and signatures share them.
        self.uploaded: WeakValueDictionary[tuple[int, int], Handle] = WeakValueDictionary()

    def legalize(self, steps: Sequence[p.Step]) -> Sequence[p.Step]:
        return with_counted_loops(steps)

    def check(self, lowered: p.Lowered, arena: Arena) -> None:
        for step in _work(lowered.steps):
            self._kernel(step, self.device).arguments()

    def bind(self, lowered: p.Lowered, arena: Arena, on_packed: p.OnStep) -> OpenClProgram:
        with profiler.scope("pack"):
            kernels = {step: self._kernel(step, self.device) for step in _work(lowered.steps)}
            operands = [kernel.operands for kernel in kernels.values()]
            scratch = [each["scratch"].buffer for each in operands if "scratch" in each]
            buffers = {view.buffer for each in operands for view in each.values()}
            weights = [buffer.size_bytes for buffer in buffers if buffer.data is not None]
            sizes = [arena.size_bytes, *(x.size_bytes for x in lowered.external + scratch)]
            self._check_memory(weights + sizes)
        with profiler.scope("build"):
            built = {step: self._build(step, kernel) for step, kernel in kernels.items()}
        fallible = [(step, kernel) for step, (kernel, _) in built.items() if kernel.failure]
        flags = View.new([len(fallible)], INT32)
        for index, (_, kernel) in enumerate(fallible):
            kernel.operands["failure"] = flags[index]
        constants: dict[Buffer, Handle] = {}
        launches = {step: self._launch(step, *pair, constants) for step, pair in built.items()}
        state = sum(buffer.size_bytes for buffer in lowered.variables.values())
        return OpenClProgram(
            lowered.graph,
            memory=Memory(sum(weights), state, sum(sizes) - state),
            device=self.device,
            context=self.context,
            loops=_loops(lowered.steps, launches),
            arena=arena,
            inputs=lowered.inputs,
            outputs=[*lowered.outputs, *filter(None, [lowered.count])],
            variables=lowered.variables,
            scratch=scratch,
            flags=flags.buffer,
            failures=[f"{step.layer}: {kernel.failure}" for step, kernel in fallible],
        )

    def _kernel(self, step: p.Step, device: Device) -> Kernel:
        with located(step.layer) if step.layer else nullcontext():
            return kernel_for(step, device, self.schedules)

    def _build(self, step: p.Step, kernel: Kernel) -> tuple[Kernel, Handle]:
        """A kernel that needs many registers may allow only smaller groups than its device does."""
        while True:
            built = cache.build(self.device, self.context, kernel.source(self.device))
            if kernel.group <= max(built.max_group, 1):
                return kernel, built.program
            kernel = self._kernel(step, replace(self.device, max_group=built.max_group))

    def _check_memory(self, sizes: list[int]) -> None:
        """Refuses buffers that can never fit, before any time goes to building kernels."""
        for needed, offered, how in (
            (sum(sizes), self.device.memory_bytes, "in all"),
            (max(sizes), self.device.max_buffer_bytes, "in one buffer"),
        ):
            if needed > offered:
                raise Unsupported(
                    f"it needs {needed / 2**20:,.1f} MiB of device memory {how}, and "
                    f"{self.device.name} offers {offered / 2**20:,.1f} MiB; {USE_LESS}"
                )

    def _launch(
        self, step: p.Step, kernel: Kernel, program: Handle, constants: dict[Buffer, Handle]
    ) -> Launch:
        operands: list[tuple[Handle | Buffer | None, int, int]] = []
        for view in kernel.operands.values():
            buffer, data = view.buffer, view.buffer.data
            if data is not None and data.size and buffer not in constants:
                size, address = data.nbytes, c_void_p(data.ctypes.data)
                key = native.checksum(data), size
                found = self.uploaded.get(key) or Handle("buffer", self.context, size, address)
                constants[buffer] = self.uploaded[key] = found
            place = constants.get(buffer, buffer) if buffer.size_bytes else None
            operands.append((place, view.dtype.itemsize, view.offset))
        name = f"{kernel.files[-1]} {kernel.detail}".strip()
        info = StepInfo(step.layer, name, tuple(step.merged), step.multiply_adds, step.bytes_moved)
        items = ceil_divide(kernel.items, kernel.group) * kernel.group
        return Launch(program, items, kernel.group, operands, kernel.arguments(), info)


def _work(steps: Sequence[p.Step]) -> list[p.Step]:
    return [step for step in steps if not isinstance(step, p.Label | p.Repeat)]


def _loops(steps: Sequence[p.Step], launches: Mapping[p.Step, Launch]) -> list[Loop]:
    """The host unrolls each `Repeat` as it enqueues."""
    loops, pending = [], list[Launch]()
    for step in [*steps, p.Label()]:
        if step in launches:
            pending.append(launches[step])
            continue
        turns = step.count if isinstance(step, p.Repeat) else 1
        for launch in pending:
            launch.info.multiply_adds *= turns
            launch.info.bytes_moved *= turns
        loops.append(Loop(turns, pending))
        pending = []
    return loops
