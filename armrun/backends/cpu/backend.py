"""The CPU backend as the compile driver sees it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from armrun.backends.base import KernelBackend, Options, Program
from armrun.backends.cpu.store import Store
from armrun.backends.cpu.target import Target, precisions

if TYPE_CHECKING:
    from armrun.compiler.memory import Arena
    from armrun.ir.primitives import Lowered, OnStep, Step
    from armrun.ir.values import Buffer

HELD_BYTES = 2 << 20  # what the arena may grow by, so that threads keep their cache lines


class CpuBackend(KernelBackend):
    """A saved program needs no code generator, so that is imported late."""

    name = "neon"
    writes_in_place = True

    def __init__(self, options: Options, target: Target | None = None) -> None:
        super().__init__(options)
        self.target = target or Target.here(options)
        self.level, self.store = self.target.isa, Store()
        self.precisions = precisions(self.level, is_here=not (target and options.isa))
        self.byte = np.dtype(np.uint8 if self.target.unsigned_bytes else np.int8)
        self.held_bytes = HELD_BYTES if self.target.threads > 1 else 0

    def select(self, steps: Sequence[Step], external: Collection[Buffer]) -> list[Step]:
        from armrun.backends.cpu import codegen

        options = replace(self.options, precision=self.precision)
        return codegen.select(steps, external, self.target, options)

    def bind(self, lowered: Lowered, arena: Arena, on_packed: OnStep) -> Program:
        from armrun.backends.cpu import codegen

        return codegen.assemble(lowered, arena, self.target, self.store, on_packed)
