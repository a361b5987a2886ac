"""The key `quantize`, and the sample inputs that it calibrates on."""

from typing import Any

import numpy as np

from armrun.data.arrays import Archive
from armrun.data.random import random_inputs
from armrun.errors import Error, require
from armrun.formats.quantizer import quantize
from armrun.formats.yaml import keys
from armrun.formats.yaml.document import Mapping
from armrun.formats.yaml.tensors import cast
from armrun.graph import Array, Graph, Model

MAX_SAMPLES = 10_000
# A large input shows its ranges in one seeded sample, and a small one needs several.
SEEDED_VALUES, MOST_SEEDED = 20_000, 32


def quantize_as_asked(model: Model, network: Mapping, seed: int) -> None:
    spec = network["quantize"]
    if not isinstance(spec, Mapping):
        keys.get(network, "quantize", str, choices=("int8", "uint8"))
        spec = network.but({"dtype": spec})
    keys.check_keys(spec, ("dtype", "inputs", "samples", "float_io"))
    dtype = np.dtype(keys.get(spec, "dtype", str, "int8", ("int8", "uint8")))
    count = keys.get(spec, "samples", int, None)
    if count is not None and not 0 < count <= MAX_SAMPLES:
        raise spec.error(f"samples must be from 1 to {MAX_SAMPLES}", "samples")
    graph = model.graphs[0]
    with network.at("quantize"):
        if name := keys.get(spec, "inputs", str, ""):
            samples: Any = given_samples(Archive(spec.path.parent / name), graph)[:count]
        else:
            size = sum(tensor.size for tensor in graph.inputs)
            count = count or min(SEEDED_VALUES // (size + 1) + 1, MOST_SEEDED)
            samples = (random_inputs(graph, seed + 1 + n) for n in range(count))
        quantize(model, samples, dtype, keys.get(spec, "float_io", bool, False))


def given_samples(archive: Archive, graph: Graph) -> list[list[Array]]:
    """Each input's array holds its samples along a new first axis, or along a batch of one."""
    columns = []
    for tensor, array in zip(graph.inputs, archive.pick([[x.name] for x in graph.inputs])):
        stacked = array.shape[1:] == tensor.shape or (1, *array.shape[1:]) == tensor.shape
        if array.shape == tensor.shape:
            array = array[None]
        elif not stacked or not array.ndim:
            raise Error(f"the samples of {tensor} are {list(array.shape)}; stack them on axis 0")
        require(0 < len(array) <= MAX_SAMPLES, f"give from 1 to {MAX_SAMPLES} samples")
        columns.append(cast(array, tensor.dtype).reshape(len(array), *tensor.shape))
    require(len(set(map(len, columns))) == 1, "every input needs the same number of samples")
    return [[column[n, ...] for column in columns] for n in range(len(columns[0]))]
