"""The custom operators that turn sound into features: spectrograms and mel cepstra."""

import math

import numpy as np

from armrun import limits
from armrun.errors import require
from armrun.graph import Array, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.values import FLOAT32, Value, View, apply, constant
from armrun.ops import check
from armrun.ops.base import MapOptions, integers, operator
from armrun.ops.math.conversion import complex_parts
from armrun.ops.math.fourier import transform

LOWEST_ENERGY = 1e-12  # of a mel band, so that silence has a logarithm


@operator("AudioSpectrogram", origin="custom")
class AudioSpectrogram(MapOptions):
    """[samples, channels] to [channels, frames, bins], through a periodic Hann window."""

    window_size: int = 480
    stride: int = 160
    magnitude_squared: bool = False

    @property
    def length(self) -> int:
        """Frames are padded to a power of two."""
        return 1 << (self.window_size - 1).bit_length()

    def shapes(self, layer: Layer, x: Tensor) -> Shape:
        samples, channels = check.floats(x, 2)
        require(self.window_size > 1, "its window_size must be 2 or more")
        require(self.stride > 0, "its stride must be positive")
        limits.check_shape((self.length,), FLOAT32.itemsize)
        frames = max((samples - self.window_size) // self.stride + 1, 0)
        return channels, frames, self.length // 2 + 1

    def reference(self, layer: Layer, x: Array) -> Array:
        places = np.arange(self.window_size)
        starts = np.arange(layer.output.shape[1]) * self.stride
        frames = x.T[:, np.add.outer(starts, places)] * np.sin(np.pi * places / places.size) ** 2
        return np.abs(np.fft.rfft(frames, self.length)) ** (2 if self.magnitude_squared else 1)

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        (channels, count, bins), size = layer.output.shape, self.window_size
        if not channels * count:
            return build.empty(layer.output.shape, FLOAT32)
        step, across = x.strides
        frames = x.restride((channels, count, size), (across, step * self.stride, step))
        rows = build.reshape(frames * np.hanning(size + 1)[:-1], (channels * count, size))
        spectrum = transform(build, build.pad(rows, [(0, 0), (0, self.length - size)]), bins)
        real, imaginary = complex_parts(build, build.reshape(spectrum, layer.output.shape))
        power = real * real + imaginary * imaginary
        return power if self.magnitude_squared else apply("sqrt", power)


@operator("Mfcc", origin="custom")
class Mfcc(MapOptions):
    """Mel-frequency cepstral coefficients of a squared spectrogram. Frequencies are in hertz."""

    upper_frequency_limit: int = 4000
    lower_frequency_limit: int = 20
    filterbank_channel_count: int = 40
    dct_coefficient_count: int = 13

    def _bins_used(self, layer: Layer) -> tuple[slice, float]:
        """The bins inside the limits, which never include the first, and the hertz between two."""
        (rate,), bins = integers(layer.input(1), 1), layer.input().shape[2]
        require(rate > 0, f"its sample rate is {rate}, and must be positive")
        step = rate / 2 / (bins - 1)
        last = int(self.upper_frequency_limit / step)
        require(last < bins, f"its upper_frequency_limit is above half the sample rate of {rate}")
        return slice(int(self.lower_frequency_limit / step + 1.5), last + 1), step

    def shapes(self, layer: Layer, x: Tensor, sample_rate: Tensor) -> Shape:
        channels, frames, bins = check.floats(x, 3)
        bands, count = self.filterbank_channel_count, self.dct_coefficient_count
        require(bins > 1, "its spectrogram must have 2 bins or more")
        ordered = 0 <= self.lower_frequency_limit < self.upper_frequency_limit
        require(ordered, "its frequency limits must rise from 0 or more")
        require(0 < count <= bands, f"it cannot take {count} coefficients from {bands} bands")
        limits.check_shape((max(bins, count, channels * frames), bands), 8)
        self._bins_used(layer)
        return channels, frames, count

    def _matrices(self, layer: Layer) -> tuple[slice, Array, Array]:
        """The bins used, their shares in triangles evenly spaced in mel, and the DCT-II."""
        (used, step), bands = self._bins_used(layer), self.filterbank_channel_count
        hertz = np.arange(used.start, used.stop) * step
        ends = np.array([self.lower_frequency_limit, self.upper_frequency_limit])
        places = np.interp(np.log1p(hertz / 700), np.log1p(ends / 700), [-1, bands])
        triangles = np.maximum(1 - np.abs(np.subtract.outer(places, np.arange(bands))), 0)
        turns = np.outer(np.arange(bands) + 0.5, np.arange(self.dct_coefficient_count))
        return used, triangles, math.sqrt(2 / bands) * np.cos(np.pi / bands * turns)

    def reference(self, layer: Layer, x: Array, sample_rate: Array) -> Array:
        used, triangles, cosines = self._matrices(layer)
        return np.log(np.maximum(np.sqrt(x[..., used]) @ triangles, LOWEST_ENERGY)) @ cosines

    def lower(self, build: Builder, layer: Layer, x: View, sample_rate: View) -> Value:
        used, triangles, cosines = self._matrices(layer)
        energies = build.matmul(apply("sqrt", x[..., used]), constant(triangles[None], FLOAT32))
        logarithms = apply("log", energies.clamp(LOWEST_ENERGY, math.inf))
        return build.matmul(logarithms, constant(cosines[None], FLOAT32))
