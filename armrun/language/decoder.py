"""Feeds tokens to a model's `prefill_N` and `decode` signatures, which share one KV cache."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from armrun.backends.cpu.store import Store
from armrun.errors import Error, located, require
from armrun.graph import Array, Model
from armrun.network import Network

DECODE = "decode"
CACHE = re.compile(r"kv_cache_[kv]_\d+")
# A prefill takes about as long as one decode step for each 8 of its tokens.
TOKENS_PER_STEP = 8


@dataclass(frozen=True)
class Layout:
    """What a language model's signatures take."""

    length: int  # of the cache, in tokens
    cache_bytes: int
    vocabulary: int
    prefills: dict[int, str]  # signatures, by their tokens


def layout_of(model: Model) -> Layout:
    """Refuses a calling convention that `Decoder` does not follow."""
    require(DECODE in model.signatures, "it is not a language model: it has no `decode` signature")
    decode = model.signatures[DECODE]
    caches = {name: x for name, x in decode.inputs.items() if CACHE.fullmatch(name)}
    prefills = [name for name in model.signatures if name.startswith("prefill")]
    for name in (DECODE, *prefills):
        inputs, outputs = model.signatures[name].inputs, model.signatures[name].outputs
        if "embeddings" in inputs:
            raise Error("a separate embedder is not supported; export without externalize_embedder")
        needed = {"tokens", "input_pos", *caches}
        if odd := sorted((set(inputs) ^ needed) - {"mask"}) or sorted(set(caches) - set(outputs)):
            raise Error(
                f"signature {name}: {odd[0]!r} is missing or not supported; export the model to "
                "take tokens, input_pos, a mask if any, and a KV cache that it gives back"
            )
        if any(-1 in (x.shape_signature or ()) for x in inputs.values()):
            raise Error("dynamic sizes are not supported; export without enable_dynamic_shape")
        require(inputs["tokens"].size == inputs["input_pos"].size, "its batch size must be 1")
        if "mask" in inputs and inputs["mask"].dtype.kind not in "fb":
            raise Error(f"its mask must be float or boolean, not {inputs['mask'].dtype}")
    logits, keys = decode.outputs.get("logits"), caches.get("kv_cache_k_0")
    if not (logits and keys and logits.dtype.kind == "f"):
        raise Error("its decode signature must give float `logits`, and take `kv_cache_k_0`")
    # Keys are [1, length, groups, head] or [1, groups, length, head], and groups are few.
    length = decode.inputs["mask"].shape[-1] if "mask" in decode.inputs else max(keys.shape[1:3])
    if not all(length in x.shape for x in caches.values()):
        raise Error("caches of several lengths are not supported; export without a ring buffer")
    sizes = {model.signatures[name].inputs["tokens"].size: name for name in prefills}
    usable = {size: sizes[size] for size in sorted(sizes) if size <= length}
    return Layout(length, sum(x.nbytes for x in caches.values()), logits.size, usable)


def is_runnable(model: Model) -> bool:
    with suppress(Error), located(model.name):
        return bool(layout_of(model))
    return False


class Pass:
    """One signature, bound to arrays of its own and to the cache."""

    def __init__(self, network: Network, cache: dict[str, Array]) -> None:
        self.network = network
        self.inputs, self.outputs = (
            {x.name: cache[x.name] if x.name in cache else np.zeros(x.shape, x.dtype) for x in side}
            for side in (network.inputs, network.outputs)
        )
        self.bound = network.bind([*self.inputs.values()], [*self.outputs.values()])
        self._tokens = self.inputs["tokens"].reshape(-1)
        self._positions = self.inputs["input_pos"].reshape(-1)
        self._rows: Sequence[Array] = ()
        self._start = 0  # the mask hides all from here on, but for what each row adds
        if (mask := self.inputs.get("mask")) is not None:
            self._shown = True if mask.dtype == bool else 0.0
            self._hidden = False if mask.dtype == bool else -np.inf
            mask.fill(self._hidden)
            self._rows = list(mask.reshape(len(self._tokens), mask.shape[-1]))

    def feed(self, tokens: Sequence[int], start: int) -> None:
        """Sets the inputs. The rest is padding, whose keys stay hidden until they are replaced."""
        self._tokens[: len(tokens)] = tokens
        self._tokens[len(tokens) :] = 0
        self._positions[:] = range(start, start + len(self._tokens))
        for offset, row in enumerate(self._rows):
            if start < self._start:
                row[start + offset + 1 :] = self._hidden
            else:
                row[self._start : start + offset + 1] = self._shown
        self._start = start


class Decoder:
    """The cache is not cleared between prompts: stale keys are hidden, and weigh exactly zero."""

    def __init__(self, network: Network, layout: Layout) -> None:
        """`network` is at its decode signature."""
        self.name, self.layout = network.outline.name, layout
        held = (x for x in network.inputs if CACHE.fullmatch(x.name))
        # In huge pages: the values of one token lie on as many small ones as a head is wide.
        store = Store()
        store.expected_bytes = self.layout.cache_bytes
        self.cache = {x.name: store.zeros(x.shape, x.dtype) for x in held}
        self.decode = Pass(network, self.cache)
        self.logits = self.decode.outputs["logits"].reshape(-1)
        self._prefills: dict[int, Pass] = {}
        if self.layout.prefills:
            self.prefill(min(self.layout.prefills))

    def prefill(self, size: int) -> Pass:
        """Compiled on first use, because a model may have many sizes."""
        if size not in self._prefills:
            network = self.decode.network.with_signature(self.layout.prefills[size])
            self._prefills[size] = Pass(network, self.cache)
        return self._prefills[size]

    def parts(self, count: int) -> list[tuple[Pass, int, int]]:
        """The passes that read a prompt of `count` tokens, each with its first and end position.

        The last token takes a decode step, because no prefill gives logits.
        """
        sizes, parts, done = self.layout.prefills, [], 0
        while sizes and (left := count - 1 - done) * TOKENS_PER_STEP > min(sizes):
            size = max((size for size in sizes if size <= left * 1.25), default=min(sizes))
            # An update that overhangs the cache is moved back, so move its tokens back with it.
            start = min(done, self.layout.length - size)
            done = min(start + size, count - 1)
            parts.append((self.prefill(size), start, done))
        return parts + [(self.decode, at, at + 1) for at in range(done, count)]

    def read(self, prompt: Sequence[int]) -> None:
        """Starts afresh, and leaves in `logits` those that follow the prompt."""
        for each, start, end in self.parts(len(prompt)):
            each.feed(prompt[start:end], start)
            each.bound.run()

    def step(self, token: int, position: int) -> None:
        self.decode.feed((token,), position)
        self.decode.bound.run()

    def best(self) -> int:
        """The likeliest token."""
        token = int(self.logits.argmax())  # or the first NaN
        if not -np.inf < self.logits[token] < np.inf:
            for array in self.cache.values():  # no mask hides a NaN from the next prompt
                array.fill(0)
            raise Error(f"{self.name}: its logits are not finite; its weights may be damaged")
        return token
