"""Looks inside a run: every layer's output, and the first that is not finite."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from armrun.data.files import file_name, replace
from armrun.graph import Array, Layer, Tensor

Trace = list[tuple[Layer, list[Array]]]  # what `Network.layer_outputs` gives


def is_finite(arrays: Sequence[Array]) -> bool:
    return all(array.dtype.kind not in "fc" or np.isfinite(array).all() for array in arrays)


def first_not_finite(inputs: Sequence[Tensor], arrays: Sequence[Array], trace: Trace) -> str | None:
    """Where NaN or infinity first appears."""
    places = [(f"input {tensor.name!r}", [array]) for tensor, array in zip(inputs, arrays)]
    for place, values in places + [(f"{layer} {layer.name!r}", values) for layer, values in trace]:
        for array in (each for each in values if not is_finite([each])):
            what = "NaN" if np.isnan(array).any() else "infinity"
            count = np.count_nonzero(~np.isfinite(array))
            return f"the first {what} is in {place}: {count} of {array.size} are not finite"
    return None


def dump_layers(folder: Path, trace: Trace) -> int:
    """Writes INDEX_OPERATOR_NAME.npy for each output, and returns how many there are."""
    folder.mkdir(parents=True, exist_ok=True)
    seen = Counter[str]()
    for layer, arrays in trace:
        for tensor, array in zip(layer.outputs, arrays):
            stem = f"{layer.index:04}_{file_name(layer.operator.name)}_{file_name(tensor.name)}"
            seen[stem] += 1  # a loop's layers come round again
            with replace(folder / f"{stem}{f'.{seen[stem]}' * (seen[stem] > 1)}.npy") as file:
                np.save(file, array)
    return sum(seen.values())
