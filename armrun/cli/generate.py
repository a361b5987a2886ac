"""`armrun generate`: streams a language model's answer."""

import re
import sys
from typing import Any

import click

from armrun.cli.common import FILE_NAME, options
from armrun.cli.unused import note_backend_options, note_unused
from armrun.errors import printable
from armrun.language.model import LanguageModel

LOADING = ("backend", "threads", "exact", "isa", "precision", "device")
CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # which would drive a terminal


@click.command("generate")
@click.argument("source", metavar="MODEL", type=FILE_NAME)
@click.argument("prompt")
@click.option("--max-tokens", type=click.IntRange(0), help="Stop after this many tokens.")
@click.option("--temperature", type=click.FloatRange(0), default=0, help="0 takes the likeliest.")
@click.option("--top-k", type=click.IntRange(1), help="Sample from this many tokens.")
@click.option("--top-p", type=click.FloatRange(0, 1, min_open=True), help="Or from this share.")
@click.option("--seed", type=click.IntRange(0), help="Repeat a sampled answer.")
@click.option("--system", help="A system message for the chat template.")
@click.option("--raw", is_flag=True, help="Continue PROMPT as it is, with no chat template.")
@click.option("--tokenizer", type=FILE_NAME, help="A tokenizer.json or a SentencePiece model.")
@options(*LOADING)
def command(source: str, prompt: str, **settings: Any) -> None:
    """Stream a language model's answer.

    \b
    Example:
      armrun generate model.litertlm "Why is the sky blue?"
    """
    note_backend_options([settings["backend"]])
    for name in ("top_k", "top_p", "seed"):
        note_unused(name, not settings["temperature"], "a --temperature of 0 does not sample")
    model = LanguageModel(source, **{name: settings.pop(name) for name in (*LOADING, "tokenizer")})
    pieces, is_terminal = model.generate(prompt, **settings), sys.stdout.isatty()
    try:
        for piece in pieces:
            shown = CONTROLS.sub(lambda found: printable(found[0]), piece) if is_terminal else piece
            print(shown, end="", flush=True)
    finally:
        print(flush=True)
