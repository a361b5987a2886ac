"""The names that a layer can use for its inputs."""

import collections

from armrun.errors import Error, require
from armrun.formats.yaml import keys
from armrun.graph import Tensor

PREVIOUS = "previous"


class Scope:
    """A graph's names, or those of one use of a block, which cannot see any outside it."""

    def __init__(self, prefix: str, inputs: dict[str, Tensor]) -> None:
        self.prefix = prefix  # what makes its names unique in the network
        self.tensors: dict[str, Tensor] = {}
        self.taken: set[str] = set()
        self.previous = list(inputs.values())[:1]
        self.counts: collections.Counter[str] = collections.Counter()
        self.later: set[str] = set()  # the names that its layers are given, for a better message
        for name, tensor in inputs.items():
            self.add(name, [tensor])

    def find(self, name: str) -> Tensor:
        if name == PREVIOUS:
            require(self.previous, "nothing comes before it; give it `inputs`")
            return self.previous[0]
        if name in self.tensors:
            return self.tensors[name]
        if name in self.later:
            raise Error(f"{name!r} has no result yet; a layer reads only what is listed above it")
        raise Error(keys.nearest(name, [PREVIOUS, *self.tensors], "name"))

    def automatic_name(self, kind: str) -> str:
        while True:
            self.counts[kind] += 1
            name = f"{kind}_{self.counts[kind]}"
            if name not in self.later and name not in self.taken:
                return name

    def add(self, name: str, tensors: list[Tensor]) -> None:
        """The name is the first tensor's, and `name:1` is the second's."""
        require(name and name != PREVIOUS, f"{name!r} cannot be a name")
        require(name not in self.taken, f"the name {name!r} is used twice")
        self.taken.add(name)
        if tensors:
            self.tensors[name] = tensors[0]
        if len(tensors) > 1:
            for index, tensor in enumerate(tensors):
                self.tensors.setdefault(f"{name}:{index}", tensor)
