"""The `armrun` command. Command NAME is `command` in cli/NAME.py, imported when it is called."""

import atexit
import gc
import importlib
import io
import os
import sys
import warnings
from typing import Any

import click

from armrun import __version__
from armrun.errors import Error
from armrun.report.text import printable

COMMANDS = """infer generate bench validate evaluate inspect compare convert compile config devices
    tune""".split()  # noqa: SIM905
INTERRUPTED = 130  # what a shell reports for SIGINT
PIPE_CLOSED = 141  # and for SIGPIPE


class BadInput(click.ClickException):
    exit_code = 2


def _discard_unwritten() -> None:
    """After a closed pipe or a full disk, Python would try again at exit, and change the status."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class Commands(click.Group):
    def __call__(self, *arguments: Any, **settings: Any) -> Any:
        """Only the process's entry comes here, so it may set up the process."""
        # What a short run makes mostly lives to its end. Searching that for cycles, on the way and
        # at exit, only slows the start.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
        sys.stdout = sys.stdout or io.StringIO()  # Python has None for one that is closed
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # a label may be outside its encoding
        warnings.formatwarning = lambda message, *_, **__: f"Warning: {printable(message)}\n"
        try:
            return self.main(*arguments, **settings)
        except BrokenPipeError:  # while an error was being shown
            raise SystemExit(PIPE_CLOSED) from None
        finally:
            _discard_unwritten()

    def make_context(self, *arguments: Any, **settings: Any) -> click.Context:
        try:
            return super().make_context(*arguments, **settings)
        except BrokenPipeError:  # from --help or --version
            raise SystemExit(PIPE_CLOSED) from None

    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return importlib.import_module(f"armrun.cli.{cmd_name}").command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise SystemExit(PIPE_CLOSED) from None  # click's own status, 1, means a failed check
        except (Error, OSError) as error:
            raise BadInput("\n".join(map(printable, str(error).splitlines()))) from None
        except MemoryError:
            raise BadInput("there is not enough memory for this model and input") from None
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="armrun")
def main() -> None:
    """Run, time and check TFLite, ONNX and language models, and YAML networks.

    A MODEL is a .tflite, .onnx, .litertlm, .armrun or .yaml file, or a built-in network's name.

    \b
    Examples:
      armrun infer model.tflite photo.jpg --labels labels.txt
      armrun bench model.tflite --vs litert
      eval "$(_ARMRUN_COMPLETE=bash_source armrun)"   # or zsh_source, fish_source
    """
