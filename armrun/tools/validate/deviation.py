"""How far values are from those that were expected."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from armrun.graph import Array


@dataclass
class Deviation:
    """Sums over real values, so that several inputs add up to one figure."""

    step: float = 0.0  # the distance between neighbouring values; 0 for floats
    signal: float = 0.0
    noise: float = 0.0
    peak: float = 0.0  # the largest expected magnitude
    worst: float = 0.0  # the largest error
    overflows: bool = False  # an infinity or NaN came where a number was expected

    def add(self, got: Array, expected: Array) -> Deviation:
        """NaN agrees with NaN, and an infinity with itself."""
        if got.shape != expected.shape:
            self.noise = self.worst = math.inf
            return self
        wide = np.result_type(got, expected, np.float64)
        with np.errstate(all="ignore"):
            agrees = (got == expected) | (np.isnan(got) & np.isnan(expected))
            error = np.where(agrees, 0, np.abs(got.astype(wide) - expected))
            error[np.isnan(error)] = math.inf
            size = np.abs(expected[np.isfinite(expected)].astype(wide))
            self.signal += float(np.square(size).sum())
            self.noise += float(np.square(error).sum())
        self.overflows |= bool(np.any(np.isfinite(expected) & ~np.isfinite(got)))
        self.peak = max(self.peak, float(size.max(initial=0)))
        self.worst = max(self.worst, float(error.max(initial=0)))
        return self

    @property
    def steps(self) -> float | None:
        """The largest error of an integer tensor."""
        return round(self.worst / self.step, 3) if self.step else None

    @property
    def relative(self) -> float:
        """The error's root mean square, as a share of the signal's."""
        if not self.noise:
            return 0.0
        return math.sqrt(self.noise / self.signal) if self.signal else math.inf

    @property
    def snr_db(self) -> float:
        return -20 * math.log10(self.relative) + 0.0 if self.relative else math.inf
