"""One face on Hugging Face's tokenizers and SentencePiece's."""

from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec

from armrun.errors import Error, require

# A tokenizer.json does not say which of its tokens end an answer. These are the usual ones.
ENDS = (
    *("</s>", "<eos>", "<end_of_turn>", "<|endoftext|>", "<|end_of_text|>"),
    *("<|im_end|>", "<|eot_id|>", "<|end|>"),
)
PARTIAL = "\N{REPLACEMENT CHARACTER}"


def require_package(name: str) -> None:
    require(find_spec(name), f"text needs the package {name}; run pip install 'armrun[language]'")


class Tokenizer:
    def __init__(self, content: bytes, vocabulary: int) -> None:
        """`content` is a tokenizer's file, and `vocabulary` the model's count of logits."""
        content = content.removeprefix(b"\xef\xbb\xbf")
        self._is_json = content.lstrip()[:1] == b"{"
        self.kind = "Hugging Face" if self._is_json else "SentencePiece"
        require_package("tokenizers" if self._is_json else "sentencepiece")
        try:
            if self._is_json:
                import tokenizers

                self._json = tokenizers.Tokenizer.from_buffer(content)
                self._json.no_truncation()
                self._json.no_padding()
                self.size, learned = (self._json.get_vocab_size(added) for added in (True, False))
            else:
                import sentencepiece

                self._pieces = sentencepiece.SentencePieceProcessor()
                self._pieces.LoadFromSerializedProto(content)
                self.size = learned = self._pieces.vocab_size()
        except Exception as error:  # `tokenizers` raises nothing narrower
            cause = f" ({error})" if self._is_json else ""
            raise Error(f"not a whole tokenizer.json or SentencePiece model{cause}") from None
        # Models pad their tables, and tokenizers add tokens that only a larger sibling has.
        if learned > vocabulary or self.size < 0.9 * vocabulary - 64:
            sizes = f"the tokenizer has {self.size} tokens and the model {vocabulary}"
            raise Error(f"{sizes}; give the tokenizer that the model was trained with")

    def find(self, piece: str) -> int | None:
        """The id of the token that is spelled so, which may be a control token."""
        if self._is_json:
            return self._json.token_to_id(piece)
        token = self._pieces.piece_to_id(piece)
        return token if self._pieces.id_to_piece(token) == piece else None

    def spell(self, token: int) -> str:
        if not 0 <= token < self.size:
            return ""
        spell = self._json.id_to_token if self._is_json else self._pieces.id_to_piece
        return spell(token) or ""

    def encode(self, text: str, is_whole: bool = False) -> list[int]:
        """A whole text also gets the tokens that the tokenizer starts one with."""
        try:
            if self._is_json:
                return self._json.encode(text, add_special_tokens=is_whole).ids
            return self._pieces.encode(text, add_bos=is_whole and self._pieces.bos_id() >= 0)
        except Exception as error:
            raise Error(f"the tokenizer cannot encode the text ({error})") from None

    def decode(self, tokens: Sequence[int]) -> str:
        known = [token for token in tokens if token < self.size]
        return self._json.decode(known) if self._is_json else self._pieces.decode(known)

    def stream(self, prompt: Sequence[int], tokens: Iterable[int]) -> Iterator[str]:
        """The text that each token adds, in whole characters.

        A token's spaces depend on what precedes it, so it is decoded with the piece before.
        """
        window, shown, used = list(prompt), self.decode(prompt), len(prompt)
        text = shown
        for token in tokens:
            window.append(token)
            text = self.decode(window)
            if len(text) > len(shown) and not text.endswith(PARTIAL):
                yield text[len(shown) :]
                window = window[used:]
                text = shown = self.decode(window)
                used = len(window)
        if rest := text[len(shown) :].rstrip(PARTIAL):
            yield rest
