"""Resolves a list of layers into a tree of block uses, and measures it before anything is built."""

from dataclasses import dataclass, field
from typing import Any

from armrun import limits
from armrun.formats.yaml import keys
from armrun.formats.yaml.document import MAX_DEPTH, MAX_VALUES, Mapping
from armrun.ops import OPERATORS

MODEL = "model"
COMMON_KEYS = ("type", "name", "inputs", "repeat")
BLOCK_KEYS = ("parameters", "inputs", "layers", "outputs")


@dataclass
class Entry:
    """An item of `layers`, with its block's parameters filled in."""

    keys: Mapping
    type: str  # an operator's name, a block's, or MODEL
    repeat: int | None = None
    block: Mapping | None = None
    body: "list[Entry]" = field(default_factory=list)


class Expander:
    def __init__(self, network: Mapping) -> None:
        self.blocks = keys.mappings(network, "blocks")
        self.types = {keys.folded(MODEL): MODEL}
        for name, block in self.blocks.items():
            keys.check_keys(block, BLOCK_KEYS)
            if keys.folded(name) in self.types:
                raise network["blocks"].error(f"the name {name!r} is taken by another type", name)
            self.types[keys.folded(name)] = name
            for parameter in self.parameters(block):
                if parameter in COMMON_KEYS:
                    raise block.error(f"a parameter cannot be called {parameter!r}", "parameters")
        # A block hides an operator of its name, which a later release may have added.
        self.types = {keys.folded(name): name for name in OPERATORS} | self.types
        self.layers = self.values = 0  # so far

    def parameters(self, block: Mapping) -> dict[str, Any]:
        """Their defaults. A list, or null, gives none."""
        given = keys.get(block, "parameters", Mapping | tuple[str, ...] | None, None) or ()
        defaults = given if isinstance(given, dict) else dict.fromkeys(given)
        return {name: keys.REQUIRED if v is None else v for name, v in defaults.items()}

    def expand(
        self, owner: Mapping, arguments: Mapping | None = None, callers: tuple[str, ...] = ()
    ) -> list[Entry]:
        entries = []
        for item in keys.get(owner, "layers", list):
            if isinstance(item, str):
                item = owner.but({"type": item})
                item.line, item.lines = owner.lines["layers"], {}
            if not isinstance(item, Mapping):
                problem = f"a layer must be like {{type: relu}}, not {keys.show(item)}"
                raise owner.error(problem, "layers")
            layers, values = self.layers, self.values
            entry = self.entry(self.filled(item, item, arguments), callers)
            # What is repeated is counted by multiplying, so a huge count is refused at once.
            times = max(entry.repeat or 1, 1)
            self.layers = layers + max(self.layers - layers, 1) * times
            self.values = values + (self.values - values) * times
            if self.layers > limits.MAX_LAYERS:
                raise item.error(f"it expands past the limit of {limits.MAX_LAYERS} layers")
            self.spend(item, 0)
            entries.append(entry)
        return entries

    def spend(self, place: Mapping, count: int) -> None:
        self.values += count
        if self.values > MAX_VALUES:
            raise place.error(f"it expands past the limit of {MAX_VALUES} values")

    def filled(self, value: Any, place: Mapping, arguments: Mapping | None, depth: int = 0) -> Any:
        """A copy with each $name replaced. Outside a block, $ is a plain character."""
        self.spend(place, 1)
        if depth > MAX_DEPTH:
            raise place.error(f"it is nested past the limit of {MAX_DEPTH}")
        if isinstance(value, Mapping):
            items = value.items()
            return value.but({k: self.filled(v, value, arguments, depth + 1) for k, v in items})
        if isinstance(value, list):
            return [self.filled(item, place, arguments, depth + 1) for item in value]
        if arguments is not None and isinstance(value, str) and value.startswith("$"):
            if value[1:] not in arguments:
                raise place.error(keys.nearest(value[1:], arguments, "parameter"))
            return self.filled(arguments[value[1:]], place, None, depth)
        return value

    def entry(self, item: Mapping, callers: tuple[str, ...]) -> Entry:
        if "type" not in item:
            misspelt = [key for key in item if key.lower().startswith("typ")]
            keys.check_keys(item.but(dict.fromkeys(misspelt)), COMMON_KEYS)
        word = keys.get(item, "type", str)
        name = self.types.get(keys.folded(word))
        if name is None:
            raise item.error(keys.nearest(word, map(spelling, self.types.values()), "type"), "type")
        entry = Entry(item, name, keys.get(item, "repeat", int, None), self.blocks.get(name))
        item.require((entry.repeat or 0) >= 0, "repeat must not be negative", "repeat")
        if entry.block is None:
            return entry
        item.require(name not in callers, f"block {name!r} uses itself")
        if len(callers) >= limits.MAX_NESTING:
            raise item.error(f"blocks are nested past the limit of {limits.MAX_NESTING}")
        defaults = self.parameters(entry.block)
        keys.check_keys(item, (*COMMON_KEYS, *defaults))
        arguments = item.but({k: keys.get(item, k, Any, v) for k, v in defaults.items()})
        self.spend(item, len(arguments))
        entry.body = self.expand(entry.block, arguments, (*callers, name))
        return entry


def spelling(name: str) -> str:
    """How YAML usually writes a type."""
    return name.lower().replace("_2d", "2d").replace("_3d", "3d") if name in OPERATORS else name
