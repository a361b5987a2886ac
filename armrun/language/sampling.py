"""Picks each token from the logits, and ends a stream at a stop sequence."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral, Real

import numpy as np

from armrun.errors import require
from armrun.graph import Array

NEGLIGIBLE = 30  # a token this far below the best, in nats, is not worth sorting


def check_whole(name: str, value: object, least: int) -> None:
    is_valid = value is None or (isinstance(value, Integral) and int(value) >= least)
    require(is_valid, f"{name} must be a whole number of {least} or more, not {value!r}")


class Sampler:
    """Applies the temperature, then top-k, then top-p. A temperature of 0 is greedy."""

    def __init__(
        self, temperature: float, top_k: int | None, top_p: float | None, seed: int | None
    ) -> None:
        is_valid = isinstance(temperature, Real) and 0 <= temperature < math.inf
        require(is_valid, f"temperature must be 0 or more, not {temperature!r}")
        is_valid = top_p is None or (isinstance(top_p, Real) and 0 < top_p <= 1)
        require(is_valid, f"top_p must be above 0 and at most 1, not {top_p!r}")
        check_whole("top_k", top_k, 1)
        check_whole("seed", seed, 0)
        self.temperature, self.top_k, self.top_p = temperature, top_k, top_p
        self._random = np.random.default_rng(seed) if temperature else None

    def pick(self, logits: Array, best: int) -> int:
        if self._random is None:
            return best
        peak = float(logits[best])
        tokens = np.flatnonzero(logits >= peak - min(NEGLIGIBLE * self.temperature, 1e4))
        if self.top_k and self.top_k < len(tokens):
            tokens = tokens[np.argpartition(-logits[tokens], self.top_k)[: self.top_k]]
        if self.top_p:
            tokens = tokens[np.argsort(-logits[tokens])]
        sums = np.exp((logits[tokens].astype(np.float64) - peak) / self.temperature).cumsum()
        total = sums[sums.searchsorted((self.top_p or 1) * sums[-1])]
        return int(tokens[sums.searchsorted(self._random.random() * total)])


def until(pieces: Iterable[str], stops: Sequence[str]) -> Iterator[str]:
    """What comes before the first stop. What may begin one is held back until that is known."""
    if not stops:
        yield from pieces
        return
    any_stop = re.compile("|".join(map(re.escape, stops)))
    held, longest = "", max(map(len, stops))
    for piece in pieces:
        held += piece
        if any_stop.search(held):
            # Of two that end together, as ".\n" and "\n" do, the shorter leaves the full stop.
            found = [(held.find(stop) + len(stop), len(stop)) for stop in stops if stop in held]
            end, size = min(found)
            held = held[: end - size]
            break
        tails = range(max(len(held) - longest + 1, 0), len(held))
        begun = (at for at in tails if any(stop.startswith(held[at:]) for stop in stops))
        if sure := next(begun, len(held)):
            yield held[:sure]
            held = held[sure:]
    if held:
        yield held
