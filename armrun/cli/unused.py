"""Notices for options that were typed, and can change nothing in this run."""

from collections.abc import Sequence

import click
from click.core import ParameterSource

from armrun.backends import PEERS, parse_names
from armrun.graph import Graph
from armrun.report.text import notice


def typed_options() -> dict[str, str]:
    """The flag of each option on the command line, by its parameter's name."""
    context = click.get_current_context()
    flags = {each.name or "": each.opts[-1] for each in context.command.params}
    source_of, typed = context.get_parameter_source, ParameterSource.COMMANDLINE
    return {name: flag for name, flag in flags.items() if source_of(name) == typed}


def note_unused(name: str, is_unused: object, reason: str) -> None:
    if is_unused and (flag := typed_options().get(name)):
        notice(f"{flag} has no effect: {reason}")


def note_backend_options(lists: Sequence[str]) -> None:
    names = {name for each in lists for name in parse_names(each)}
    note_unused("threads", not names & {"neon", *PEERS}, "only neon and the peers use threads")
    note_unused("no_fuse", not names & {"neon", "opencl"}, "only neon and opencl fuse layers")
    note_unused("no_winograd", "neon" not in names, "only neon uses Winograd's method")


def note_model_options(name: str, graph: Graph, backend: str) -> None:
    layers = list(graph.walk())
    is_rounded = parse_names(backend)[0] in PEERS or any(  # a peer changes its float kernels too
        tensor.is_quantized for layer in layers for tensor in layer.given_inputs + layer.outputs
    )
    is_rounded |= any(layer.kind.endswith("QUANTIZE") for layer in layers)
    note_unused("exact", not is_rounded, f"{name} has no quantized layer")
    is_float = any("CONV" in layer.kind and layer.output.dtype.kind == "f" for layer in layers)
    note_unused("no_winograd", not is_float, f"{name} has no float convolution")
    is_float = any(t.dtype.kind == "f" for layer in layers for t in layer.outputs)
    note_unused("precision", not is_float, f"{name} has no float layer")
    note_unused("seed", not graph.inputs, f"{name} has no input")


def note_input_options(graph: Graph, has_files: bool) -> None:
    note_unused("seed", has_files, "it seeds random inputs, and files are given")
    is_quantized = any(tensor.is_quantized for tensor in graph.inputs)
    note_unused("quantize", not is_quantized, "the model has no quantized input")
