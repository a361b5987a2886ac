"""`LanguageModel`: from a prompt to a stream of tokens or text."""

import os
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any

from armrun import backends, formats
from armrun.errors import Error, located, require
from armrun.formats.litertlm import token as stated_token
from armrun.formats.sources import read_bytes
from armrun.graph import Model
from armrun.language.decoder import DECODE, Decoder, layout_of
from armrun.language.sampling import Sampler, check_whole, until
from armrun.language.tokenizer import ENDS, Tokenizer, require_package
from armrun.network import Network, warn_of_fallbacks

Stop = int | str | Sequence[int]
MOST_STOPS = 1024


class LanguageModel:
    """A .litertlm bundle, a .tflite file with prefill and decode signatures, or their .armrun file.

    It takes the options of `load`. `tokenizer` is a tokenizer.json or a SentencePiece model, for a
    file that has none. It has one cache, so a new `generate` ends the one before.
    """

    def __init__(
        self,
        path: str | Path | Model,
        backend: str | Sequence[str] = backends.DEFAULT,
        *,
        tokenizer: str | Path | None = None,
        **options: Any,
    ) -> None:
        for name in ("signature", "shapes"):
            require(not options.pop(name, None), f"a language model takes no {name}")
        require(isinstance(tokenizer, str | os.PathLike | None), "a tokenizer is a path")
        backends.check_used([backend], options.get("isa"), options.get("device"))
        opened = path if isinstance(path, Model) else formats.open_model(path)
        if isinstance(opened, Model):  # whatever is wrong shows before the slow compilation
            self._check(opened, tokenizer)
        network = Network(opened, backend, signature=DECODE, **options)
        if not isinstance(opened, Model):
            self._check(network.outline, tokenizer)
        self._decoder = Decoder(network, self._layout)
        self._lock, self._latest = threading.Lock(), object()
        warn_of_fallbacks(network)

    def _check(self, model: Model, tokenizer: str | Path | None) -> None:
        self._name, self._bundle = model.name, model.bundle
        with located(model.name):
            self._layout = layout_of(model)
        if tokenizer is not None:
            content = bytes(read_bytes(Path(tokenizer)))
            with located(tokenizer):
                self._tokenizer = Tokenizer(content, self._layout.vocabulary)

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        """A bundle's is read on first use, because token ids need none and it is large."""
        content = self._bundle and self._bundle.tokenizer()
        require(content, "it has no tokenizer; give one with --tokenizer or tokenizer=")
        return Tokenizer(content, self._layout.vocabulary)

    @property
    def cache_length(self) -> int:
        """The most tokens that a prompt and its answer may have together."""
        return self._layout.length

    def generate(
        self,
        prompt: str | Iterable[int],
        *,
        max_tokens: int | None = None,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: Iterable[Stop] | Stop | None = None,
        system: str | None = None,
        raw: bool = False,
    ) -> Iterator[Any]:
        """Gives pieces of text for a text, and token ids for token ids, as they come.

        stop    token ids, runs of them or strings; by default the model's own. None is given out
        system  a system message for the chat template
        raw     continues the text as it is, without the chat template
        """
        with located(self._name):
            check_whole("max_tokens", max_tokens, 0)
            sampler = Sampler(temperature, top_k, top_p, seed)
            if isinstance(prompt, str):
                tokens = self._encode(prompt, system, raw)
            else:
                require(system is None, "a system message needs a prompt of text")
                tokens = self._ids(prompt, "the prompt")
            require(tokens, "the prompt is empty")
            if len(tokens) > self.cache_length:
                raise self._too_long(f"{len(tokens)} tokens")
            stops = self._stops(stop)
            runs = [self._ids(self._spelled(each), "a stop") for each in stops]
        self._latest = turn = object()
        answer = self._answer(tokens, max_tokens, sampler, turn)
        if runs := [run for run in runs if run]:
            # As characters, runs of ids are found as strings are.
            pieces = until(map(chr, answer), ["".join(map(chr, run)) for run in runs])
            answer = (ord(each) for piece in pieces for each in piece)
        if not isinstance(prompt, str):
            return answer
        texts = [each for each in stops if isinstance(each, str) and each]
        return until(self._tokenizer.stream(tokens, answer), texts)

    def _answer(
        self, prompt: list[int], count: int | None, sampler: Sampler, turn: object
    ) -> Iterator[int]:
        decoder, made, token = self._decoder, 0, 0
        while made != count:
            position = len(prompt) + made - 1
            if position == self._layout.length:
                message = f"the answer is cut short, as its cache holds {position} tokens"
                warnings.warn(f"{self._name}: {message}", RuntimeWarning, stacklevel=2)
                return
            with self._lock:
                require(turn is self._latest, "a later `generate` has taken over the model's cache")
                if made:
                    decoder.step(token, position)
                else:
                    decoder.read(prompt)
                token = sampler.pick(decoder.logits, decoder.best())
            made += 1
            yield token

    def _too_long(self, size: str) -> Error:
        problem = f"the prompt has {size}, and the cache holds {self.cache_length} tokens"
        return Error(f"{problem}; shorten it, or export the model with a longer cache")

    def _ids(self, given: Any, what: str) -> list[int]:
        is_list = isinstance(given, Iterable) and not isinstance(given, bytes)
        require(is_list, f"{what} must be text or token ids, not {type(given).__name__}")
        tokens, size = list(given), self._layout.vocabulary
        for token in tokens:
            if not (isinstance(token, Integral) and 0 <= int(token) < size):
                raise Error(f"{what} has {token!r}, and the model's token ids are 0 to {size - 1}")
        return list(map(int, tokens))

    def _spelled(self, stated: Stop) -> Any:
        """The ids of a start or stop token."""
        if isinstance(stated, str) and stated:
            token = self._tokenizer.find(stated)
            return self._tokenizer.encode(stated) if token is None else [token]
        return [stated] if isinstance(stated, Integral) else stated

    def _stops(self, stop: Any) -> list[Stop]:
        if stop is None:
            stop = self._bundle.stops if self._bundle else []
            if not stop and "_tokenizer" in vars(self):
                stop = [x for x in map(self._tokenizer.find, ENDS) if x is not None]
        stops = list(stop) if isinstance(stop, Iterable) and not isinstance(stop, str) else [stop]
        require(len(stops) <= MOST_STOPS, f"it has more stops than the limit of {MOST_STOPS}")
        return stops

    def _encode(self, text: str, system: str | None, raw: bool) -> list[int]:
        require(isinstance(system, str | None), "a system message is text")
        most = (1 << 18) + 32 * self.cache_length  # characters: beyond it, tokens are not counted
        tokenizer = self._tokenizer
        chat = None if raw or len(text) > most else self._chat(text, system, most + 1)
        if len(chat or text) > most:
            raise self._too_long(f"more than {most} characters")
        if chat is None:
            require(system is None, "a system message needs a chat template, and none applies")
            return self._ids(tokenizer.encode(text, is_whole=True), "the prompt")
        start = list(self._spelled(stated_token(self._bundle.metadata.start_token)))
        tokens = tokenizer.encode(chat.removeprefix("".join(map(tokenizer.spell, start))))
        return self._ids(start + tokens, "the prompt")

    def _chat(self, text: str, system: str | None, most: int) -> str | None:
        """The turn in the bundle's Jinja template, or else between its prefixes and suffixes."""
        if not self._bundle:
            return None
        stated = self._bundle.metadata
        turns = [("system", system)] * (system is not None) + [("user", text)]
        if stated.jinja_prompt_template:
            from armrun.language.template import render

            require_package("jinja2")
            ends = {"bos_token": [stated.start_token], "eos_token": stated.stop_tokens}
            variables: dict[str, Any] = {"add_generation_prompt": True}
            variables["messages"] = [{"role": role, "content": said} for role, said in turns]
            for name, tokens in ends.items():
                runs = (self._spelled(stated_token(each)) for each in tokens)
                singles = (run[0] for run in runs if len(run) == 1)
                variables[name] = next(map(self._tokenizer.spell, singles), "")
            return render(stated.jinja_prompt_template, variables, most)
        if not stated.HasField("prompt_templates"):
            return None
        around = [(getattr(stated.prompt_templates, role), said) for role, said in turns]
        chat = "".join(each.prefix + str(said) + each.suffix for each, said in around)
        return chat + stated.prompt_templates.model.prefix
