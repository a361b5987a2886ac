"""Sound files as the input of a model that takes a waveform."""

import math
from pathlib import Path

import numpy as np
import soundfile

from armrun.data.values import Target, real_range, store
from armrun.errors import Error, require
from armrun.graph import Array
from armrun.limits import check_shape

# Resampling treats the sound as periodic. This much silence keeps its end out of its start.
MARGIN_SAMPLES = 1024
LOUDEST = 2  # lossy formats overshoot 1 a little


def read_sound(path: Path, target: Target, rate: int | None) -> tuple[Array, list[str]]:
    """The input array, and what was done to make it. `rate` is the model's, in Hz, if known."""
    shape, tensor = target.shape, target.tensor
    if shape[:1] == (-1,) and any(size != 1 for size in shape[1:]):  # a batch
        shape = (1, *shape[1:])
    lengths = [size for size in shape if size != 1]
    is_wave = tensor.dtype.kind == "f" or tensor.is_quantized or tensor.dtype == np.int16
    if tensor.is_quantized:  # a wave swings both ways, and a flattened spectrogram does not
        low, high = real_range(tensor)
        is_wave = min(-low, high) > (high - low) / 8
    require(len(lengths) == 1 and is_wave, f"it is sound, but {target}, which is not a waveform")
    samples, notes = _samples(path, lengths[0], rate)
    if tensor.dtype == np.int16 and not tensor.is_quantized:
        samples = samples * 32768
    stored, more = store(tensor, samples)
    return stored.reshape(shape), notes + more


def _samples(path: Path, length: int, rate: int | None) -> tuple[Array, list[str]]:
    """`length` samples of one channel, from -1 to 1; all of them if `length` is -1."""
    try:
        with soundfile.SoundFile(path) as file:
            own_rate, total = file.samplerate, file.frames
            ratio = (rate or own_rate) / own_rate
            needed = total if length < 0 else min(total, math.ceil(length / ratio) + MARGIN_SAMPLES)
            check_shape((math.ceil(needed * max(ratio, 1)), file.channels), 8)
            frames = file.read(needed, "float64", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise Error(f"cannot read the sound: {error.error_string}") from None
    require(len(frames), "it holds no sound")
    notes = [f"mixed down from {frames.shape[1]} channels"] if frames.shape[1] > 1 else []
    peak = np.abs(frames).max()
    require(np.isfinite(peak), "it has samples that are not finite")
    if peak > LOUDEST:
        notes.append(f"left with samples up to {peak:.5g}, where 1 is full scale")
    samples = frames.mean(axis=1)
    if ratio != 1:
        notes.append(f"resampled from {own_rate} to {rate} Hz")
        samples = _resample(samples, own_rate, rate or own_rate)
    else:
        notes.append(f"read at {own_rate} Hz" + ("" if rate else " (assumed right; see --rate)"))
    if 0 <= length < len(samples):
        notes.append(f"cut to the first {length} of {round(total * ratio)} samples")
        samples = samples[:length]
    elif length > len(samples):
        notes.append(f"padded with silence from {len(samples)} to {length} samples")
        samples = np.pad(samples, (0, length - len(samples)))
    return samples, notes


def _resample(samples: Array, old_rate: int, new_rate: int) -> Array:
    """Keeps the frequencies that both rates can hold."""
    period = old_rate // math.gcd(old_rate, new_rate)  # whole periods make the ratio exact
    old_size = -(-(len(samples) + MARGIN_SAMPLES) // period) * period
    new_size = old_size * new_rate // old_rate
    check_shape((max(old_size, new_size),), 8)
    resampled = np.fft.irfft(np.fft.rfft(samples, old_size), new_size) * (new_size / old_size)
    return resampled[: max(round(len(samples) * new_rate / old_rate), 1)]
