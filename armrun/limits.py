"""Limits above any real model. Input past one is refused before memory is allocated for it."""

import math

from armrun.errors import Error

MAX_RANK = 16
MAX_TENSOR_BYTES = (1 << 31) - 1  # kernels index a tensor with 32 bits
MAX_MEMORY_BYTES = 16 << 30
MAX_PIXELS = 250_000_000  # phones take up to 200 million
MAX_LAYERS = 200_000
MAX_UNROLLED_LAYERS = 10_000  # a longer loop is run turn by turn instead
MAX_NESTING = 16
MAX_THREADS = 256


def check_shape(shape: tuple[int, ...], itemsize: int) -> None:
    if len(shape) > MAX_RANK:
        raise Error(f"rank {len(shape)} is past the limit of {MAX_RANK}")
    if min(shape, default=0) < 0:
        raise Error(f"shape {list(shape)} has a negative size")
    if math.prod(size or 1 for size in shape) * itemsize > MAX_TENSOR_BYTES:
        raise Error(f"shape {list(shape)} is past the limit of 2 GiB for one tensor")


def check_memory(size_bytes: int) -> None:
    if size_bytes > MAX_MEMORY_BYTES:
        limit = f"the limit of {MAX_MEMORY_BYTES >> 30} GiB"
        raise Error(f"it needs {size_bytes / 2**30:.1f} GiB of memory, past {limit}")
