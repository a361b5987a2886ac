"""LiteRT-LM's `.litertlm` bundle: a TFLite model with its tokenizer, chat template and stop tokens.

After the magic come three 32-bit version numbers, and at byte 24 the end of a FlatBuffer that
starts at byte 32 and lists the sections.
"""

import zlib
from functools import cached_property
from typing import Any

from armrun.errors import require
from armrun.formats.flat import SCALARS, Damaged, Document, Table

VERSION = 1
MODEL, SENTENCEPIECE, METADATA, HUGGING_FACE, WEIGHTS = 3, 4, 5, 6, 7  # the kinds of section
STRING = 9  # the kind of a label's value
DECODER = "tf_lite_prefill_decode"
MAX_TOKENIZER_BYTES = 256 << 20  # Gemma's takes 32 MiB


class Bundle:
    """Its sections are views of `content`."""

    def __init__(self, content: Any) -> None:
        self.content = content
        whole = Document(content)
        whole.check(0, 32)
        version, end = SCALARS["I"](content, 8)[0], SCALARS["Q"](content, 24)[0]
        require(version == VERSION, f"armrun reads version {VERSION} of .litertlm, not {version}")
        whole.check(0, end)
        view = memoryview(content)
        listed = Document(view[32:end]).root().table(1)
        self._sections: dict[int, memoryview] = {}
        self.models: dict[str, memoryview] = {}  # by their role
        for section in listed.tables(0) if listed else ():
            start, end, kind = map(section.scalar, (1, 2, 3), "QQB")
            whole.check(start, end - start)
            self._sections[kind] = view[start:end]
            if kind == MODEL:
                self.models[_role(section)] = view[start:end]

    @property
    def decoder(self) -> memoryview:
        """The model that has the prefill and decode signatures."""
        held = ", ".join(self.models) or "no model"
        require(DECODER in self.models, f"the bundle has no {DECODER}; it holds {held}")
        require(WEIGHTS not in self._sections, "its weights lie apart; export them in the model")
        if self.models[DECODER][4:8] != b"TFL3":
            raise Damaged("its model is not a TFLite file")
        return self.models[DECODER]

    @cached_property
    def metadata(self) -> Any:
        """An `LlmMetadata` message, empty if there is none."""
        from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
        from litert_lm_builder.runtime.proto.llm_metadata_pb2 import LlmMetadata

        try:
            return LlmMetadata.FromString(bytes(self._sections.get(METADATA, b"")))
        except (DecodeError, UnicodeError):
            raise Damaged("its metadata cannot be read") from None

    @property
    def stops(self) -> list[Any]:
        return [*filter(None, map(token, self.metadata.stop_tokens))]

    def tokenizer(self) -> bytes | None:
        """As in a `tokenizer.json` or a SentencePiece file."""
        if HUGGING_FACE not in self._sections:
            return bytes(self._sections.get(SENTENCEPIECE, b"")) or None
        stream = zlib.decompressobj()
        try:  # after 8 bytes of size
            text = stream.decompress(self._sections[HUGGING_FACE][8:], MAX_TOKENIZER_BYTES)
        except zlib.error:
            raise Damaged("its tokenizer cannot be unpacked") from None
        require(stream.eof, f"its tokenizer is cut short, or past {MAX_TOKENIZER_BYTES >> 20} MiB")
        return text


def token(union: Any) -> str | tuple[int, ...]:
    """The metadata gives a token as text, or as a run of ids."""
    return union.token_str or tuple(union.token_ids.ids)


def _role(section: Table) -> str:
    for label in section.tables(0):
        value = label.table(2)
        if label.text(0) == "model_type" and label.scalar(1, "B") == STRING and value:
            return value.text(0).lower()
    return DECODER
