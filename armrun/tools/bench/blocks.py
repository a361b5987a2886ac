"""Finds a big model's blocks, from the paths in its layers' names or else from repetition."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate, count
from string import digits

MIN_LAYERS = 40  # a shorter table is read at a glance
MIN_BLOCK_LAYERS = 2
MAX_SHARE = 1 / 3  # of the layers; a block with more is split into its parts
MAX_DEPTH, MAX_PERIOD = 32, 256  # which keep the search linear
# PyTorch's converter writes `package.Class_attribute`. A list's entries have only a number.
_MODULE = re.compile(r"^(?:\w+\.)+(?=[A-Z])(?:[^_]+_(?=\D))?")


def path_of(name: str) -> list[str]:
    """Converters join the names of fused layers with ";", and the first is the layer's own.

    PyTorch's joins them with ";;" in any order. There the deepest says the most, unless it is only
    a twin from another block.
    """
    paths: dict[str, list[str]] = {}
    for each in name.split(";;"):
        path = [_MODULE.sub("", part) for part in each.partition(";")[0].split("/") if part]
        paths.setdefault("".join(path[-1:]), path)
    return max(paths.values(), key=len) or [name]


def find_blocks(names: Sequence[str], operators: Sequence[str]) -> list[str]:
    """Each layer's block, or "" for none."""
    if len(names) < MIN_LAYERS:
        return [""] * len(names)
    found = _by_path([*map(path_of, names)]), _by_repetition(operators)
    named, repeated = (len({block or at for at, block in enumerate(each)}) for each in found)
    # These count the rows of a folded table. Names say more, so they serve if they halve it.
    return found[named > max(repeated, len(names) / 2)]


def _by_path(paths: list[list[str]]) -> list[str]:
    prefixes = [[*accumulate(path[:MAX_DEPTH], "{}/{}".format)] for path in paths]
    sizes = Counter(prefix for own in prefixes for prefix in own)
    siblings = Counter(prefix.rstrip(digits) for prefix in sizes)

    def fits(prefix: str) -> bool:
        """Each of two numbered blocks may well pass the usual share."""
        return sizes[prefix] <= MAX_SHARE * len(paths) * min(siblings[prefix.rstrip(digits)], 2)

    blocks = [next(filter(fits, own), "") for own in prefixes]
    return [block if sizes[block] >= MIN_BLOCK_LAYERS else "" for block in blocks]


def _by_repetition(operators: Sequence[str]) -> list[str]:
    """A block is a sequence of operators that comes twice or more in a row."""
    codes = defaultdict[str, int](count().__next__)
    text = "".join(chr(codes[operator]) for operator in operators)
    blocks, numbers, at = [""] * len(text), count(1), 0
    twice = re.compile(rf"(?s)(.{{2,{min(int(MAX_SHARE * len(text)), MAX_PERIOD)}}})\1")
    while match := twice.search(text, at):
        unit = match[1][: match[0].find(match[1], 1)]  # the match may hold several
        at = match.start()
        while text.startswith(unit, at):
            if len(unit) >= MIN_BLOCK_LAYERS:
                blocks[at : at + len(unit)] = [f"block {next(numbers)}"] * len(unit)
            at += len(unit)
    return blocks
