"""Runs the operators' cases on each backend and instruction set, against the reference."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from armrun.backends import PEERS, backend_class
from armrun.backends.base import Options
from armrun.backends.cpu.target import isas
from armrun.errors import Error, Unsupported, require
from armrun.graph import Array
from armrun.network import Network
from armrun.ops import OPERATORS
from armrun.ops.nn.products import with_default_ranges
from armrun.tools.validate.cases import Case, all_cases


@dataclass
class Tally:
    """One backend with one instruction set, and how it fared."""

    backend: str
    level: str
    settings: dict[str, Any]  # for `Network`
    passed: Counter[str] = field(default_factory=Counter)  # cases by operator
    failed: dict[str, str] = field(default_factory=dict)  # the fault by case
    declined: dict[str, str] = field(default_factory=dict)  # the reason by case
    not_reached: int = 0

    @property
    def is_good(self) -> bool:
        """A backend that declines all that it is given is broken, and has proved nothing."""
        return not self.failed and bool(self.passed or not self.declined)


def tallies_for(name: str, isa: str | None, device: str | None, threads: int) -> list[Tally]:
    """One for each ISA of a backend. Raises `Unsupported` if this machine lacks it."""
    require(name not in PEERS, f"validate compares with {name}; name it with --against")
    tested = isas() if name == "neon" and not isa else [isa]
    settings: list[Any] = [{"threads": threads, "isa": each, "device": device} for each in tested]
    return [Tally(name, backend_class(name)(Options(**each)).level, each) for each in settings]


def choose_cases(operators: Sequence[str], against: str) -> list[Case]:
    """Every operator's first case, then every operator's second, and so on."""
    known = {name.replace("_", "").lower(): name for name in OPERATORS}
    wanted = {known.get(name.replace("_", "").lower(), name) for name in operators}
    cases = [case for case in all_cases() if not wanted or case.operator in wanted]
    if against == "litert":
        cases = [case for case in cases if case.oracle == "reference"]
    missing = sorted(wanted - {case.operator for case in cases})
    require(not missing, f"--operator: there are no cases for {', '.join(missing)}")
    turns = defaultdict[str, Iterator[int]](count)
    return sorted(cases, key=lambda case: next(turns[case.operator]))


@dataclass
class Validation:
    cases: list[Case]
    against: str
    only_exact: bool
    deadline: float  # on `time.monotonic`; past it, a CPU gets only each operator's first case

    def run(self, tallies: Sequence[Tally], shown: Callable[[list[Case]], Iterable[Case]]) -> None:
        """OpenCL goes alongside the rest, because it mostly waits for its compiler."""
        device = [tally for tally in tallies if tally.backend == "opencl"]
        host = [tally for tally in tallies if tally.backend != "opencl"]
        if not device or not host:
            return self._run(shown(self.cases), tallies)
        with ThreadPoolExecutor(1) as pool:
            alongside = pool.submit(self._run, self.cases, device)
            try:
                self._run(shown(self.cases), host)
                alongside.result()
            finally:
                self.deadline = 0

    def _run(self, cases: Iterable[Case], tallies: Sequence[Tally]) -> None:
        seen = set[str]()
        for case in cases:
            is_owed = case.operator not in seen and tallies[0].backend != "opencl"
            seen.add(case.operator)
            if is_owed or time.monotonic() < self.deadline:
                self._check(case, tallies)
            else:
                for tally in tallies:
                    tally.not_reached += 1

    def _check(self, case: Case, tallies: Sequence[Tally]) -> None:
        model, inputs = case.model(), case.inputs()
        usual = expected = _twice(Network(model, self.against, threads=1, exact=True), inputs)
        if (asymmetric := with_default_ranges(model)) is not model:
            usual = _twice(Network(asymmetric, "ref"), inputs)  # no LiteRT reference does this

        def fault(tally: Tally, exact: bool) -> str | None:
            outputs = _twice(Network(model, tally.backend, exact=exact, **tally.settings), inputs)
            wanted = expected if exact or tally.backend == "ref" else usual
            found = case.mismatch(outputs, wanted, exact)
            return f"in exact mode, {found}" if found and exact else found

        # Exact mode changes only how quantized values are rounded.
        modes = [True] if self.only_exact else [False, True] if case.is_quantized else [False]
        for tally in tallies:
            try:
                faults = [fault(tally, mode) for mode in modes]
            except Unsupported as error:
                tally.declined[case.name] = str(error).splitlines()[-1].strip()
                continue
            except Error as error:
                faults = [str(error)]
            if any(faults):
                tally.failed[case.name] = next(filter(None, faults))
            else:
                tally.passed[case.operator] += 1


def _twice(network: Network, inputs: list[Array]) -> list[Array]:
    """The second run shows whether state is carried, and whether the first damaged anything."""
    return network.run(*inputs) + network.run(*inputs)
