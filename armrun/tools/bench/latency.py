"""Statistics of latencies.

Neighbouring samples share the state of the caches, the clock and other processes, so they are far
from independent. Samples are therefore taken in rounds, and intervals rest on the rounds' medians.
Ratios are worked out in logarithms, where a slow-down and a speed-up are symmetric.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from armrun.graph import Array

Rounds = Sequence[Sequence[float]]

NOISY_SPREAD = 0.10
NOISY_TAIL = 1.5
DRIFT = 0.05
UNDISTURBED = 1.25


@dataclass(frozen=True)
class Latency:
    samples: int
    min_ms: float
    median_ms: float
    mean_ms: float
    p90_ms: float
    p99_ms: float
    max_ms: float
    spread: float  # the interquartile range over the median
    drift: float  # the last third of the rounds over the first third, minus 1

    @property
    def warnings(self) -> list[str]:
        found = []
        if self.spread > NOISY_SPREAD or self.mean_ms > NOISY_TAIL * self.median_ms:
            tail = f"a mean {self.mean_ms / self.median_ms:.2f} times the median"
            found.append(f"the run was noisy, with a spread of {self.spread:.0%} and {tail}")
        if abs(self.drift) > DRIFT:
            found.append(f"the latency drifted by {self.drift:+.0%} during the run")
        return found


@dataclass(frozen=True)
class Ratio:
    """One time over another, with a 95% confidence interval. One round gives no interval."""

    value: float
    low: float | None = None
    high: float | None = None

    @staticmethod
    def from_log(centre: float, margin: float) -> "Ratio":
        return Ratio(math.exp(centre), math.exp(centre - margin), math.exp(centre + margin))


def summarise(rounds: Rounds) -> Latency:
    samples = np.concatenate(rounds)
    percentiles = np.percentile(samples, [0, 25, 50, 75, 90, 99, 100])
    low, p25, median, p75, p90, p99, high = percentiles.tolist()
    logs, third = log_medians(rounds), max(len(rounds) // 3, 1)
    drift = math.expm1(np.median(logs[-third:]) - np.median(logs[:third]))
    mean, spread = float(samples.mean()), (p75 - p25) / median
    return Latency(len(samples), low, median, mean, p90, p99, high, spread, drift)


def histogram(rounds: Rounds, bins: int) -> tuple[Array, Array]:
    """Counts and edges. Stragglers join the last bin, so that they do not flatten the rest."""
    samples = np.concatenate(rounds)
    low, p90, p99 = np.percentile(samples, [0, 90, 99])
    high = max(min(p99, p90 + 2 * (p90 - low)), low * 1.001)
    return np.histogram(np.minimum(samples, high), bins, (low, high))


def undisturbed(times: Array, is_paired: bool = False) -> float:
    """The median of the times near the least. Preemption only adds, so one clean run is enough."""
    if is_paired:  # only one rival may have met a quiet moment, but both met the same on average
        return float(np.mean(times[times <= 2 * UNDISTURBED * times.min()]))
    return float(np.median(times[times <= UNDISTURBED * times.min()]))


def log_medians(rounds: Rounds) -> Array:
    return np.log([np.median(samples) for samples in rounds])


def student_t(degrees: int) -> float:
    """The factor of a two-sided 95% interval. The series is within 1% from 4 degrees on."""
    if degrees <= 3:
        return (12.71, 4.30, 3.18)[degrees - 1]
    return 1.96 + 2.4 / degrees + 3 / degrees**2


def standard_error(values: Array) -> float:
    """Of the mean of a series in which each value leans on the one before it."""
    centred = values - values.mean()
    squares = float(centred @ centred)
    if not squares:
        return 0.0
    correlation = max(float(centred[1:] @ centred[:-1]) / squares, 0.0)
    independent = max(len(values) * (1 - correlation) / (1 + correlation), 1.0)
    return math.sqrt(squares / (len(values) - 1) / independent)


def paired_ratio(numerator: Rounds, denominator: Rounds) -> Ratio:
    """For rounds that took turns, so that the machine's changes of pace cancel."""
    logs = log_medians(numerator) - log_medians(denominator)
    if len(logs) < 2:
        return Ratio(math.exp(logs[0]))
    return Ratio.from_log(logs.mean(), student_t(len(logs) - 1) * standard_error(logs))
