"""A model's description as tables, as JSON and as a Graphviz drawing."""

import json
from collections import Counter
from dataclasses import asdict
from typing import Any

from armrun.graph import Layer, Tensor
from armrun.report.answers import tensor_document
from armrun.report.console import console, fields, styled, table
from armrun.report.layers import short_name
from armrun.report.placement import placement_document, placement_notes
from armrun.report.text import bytes_text, count_text, plural, printable, shape_text
from armrun.tools.inspection import Inspection, LayerFacts


def inspection_parts(found: Inspection) -> list[Any]:
    columns = [">#", "~name", "operator", "output", ">mult-adds", "backend"]
    parts = [table(columns, map(_layer_row, found.layers)), ""]
    rows = [_end_row("in", x) for x in found.inputs] + [_end_row("out", x) for x in found.outputs]
    parts += [table(["", "name", "type", "shape", ">scale", ">zero"], rows), ""]
    parts.append(fields(_summary(found)))
    parts += [styled(f"Warning: {warning}", "yellow") for warning in found.warnings]
    for problem in found.problems:
        parts += [styled(line, "red") for line in f"It cannot run: {problem}".splitlines()]
    return parts


def layer_cells(layer: Layer) -> tuple[int, str, str]:
    """A row's first cells. The name gets the width that the other columns leave."""
    width = min(max(console().width - 60, 12), 48)
    return layer.index, short_name(layer.name, width), layer.operator.name


def _layer_row(facts: LayerFacts) -> tuple[Any, ...]:
    output = "".join(f"{t.dtype.name} {shape_text(t.shape)}" for t in facts.outputs[:1])
    output += f" +{len(facts.outputs) - 1}" if facts.outputs[1:] else ""
    cost = count_text(facts.multiply_adds) if facts.multiply_adds else ""
    return *layer_cells(facts.layer), output, cost, facts.place


def _end_row(end: str, tensor: Tensor) -> tuple[Any, ...]:
    signature = tensor.shape_signature or ()
    shape = shape_text(tensor.shape) + f" ({shape_text(signature)})" * (-1 in signature)
    quantization = (f"{tensor.scale:.6g}", tensor.zero_point) if tensor.is_quantized else ("", "")
    return end, tensor.name, tensor.dtype, shape, *quantization


def _weight_kinds(found: Inspection) -> dict[str, int]:
    """Bytes by type."""
    kinds = Counter[str]()
    for tensor in found.weights:
        kind = tensor.sub_byte or tensor.dtype.name
        kind += " per channel" * (tensor.is_quantized and tensor.scales.size > 1)
        kind += f" in blocks of {tensor.block_size}" * bool(tensor.block_size)
        scales_bytes = 0 if tensor.block_scales is None else tensor.block_scales.nbytes
        kinds[kind] += (tensor.size * tensor.bits + 7) // 8 + scales_bytes
    return dict(kinds.most_common())


def _summary(found: Inspection) -> list[tuple[str, str]]:
    model = found.model
    rows = [("model", model.name), ("description", model.description)]
    if saved := found.compiled:
        rows.append(("compiled for", f"{saved['isa']}, {plural(saved['threads'], 'thread')}"))
        rows += [("  input shapes", ", ".join(map(shape_text, each))) for each in saved["shapes"]]
    for name, signature in model.signatures.items():
        ends = (", ".join(names) for names in (signature.inputs, signature.outputs))
        rows.append(("signature", f"{name}: {' -> '.join(ends)}"))
    rows.append(("metadata", ", ".join(model.metadata)))
    if found.stated:
        rows += [(f"  {key}", text) for key, text in found.stated.about.items()]
        for each in found.stated.inputs + found.stated.outputs:
            mean, std = (", ".join(f"{x:g}" for x in part) for part in (each.mean, each.std))
            rate = f"{each.sample_rate} Hz" if each.sample_rate else ""
            facts = [mean and f"mean {mean}, deviation {std}", rate, each.label_file]
            rows.append((f"  {each.name[:16]}", "; ".join(filter(None, facts))))
    if language := found.language:
        rows += [
            ("tokenizer", language["tokenizer"] or "none"),
            ("chat template", "yes" if language["has_template"] else "none"),
            ("KV cache", f"{language['length']} tokens, {bytes_text(language['cache_bytes'])}"),
            ("stop tokens", json.dumps(language["stops"], ensure_ascii=False)[1:-1]),
        ]
    kinds = (f"{bytes_text(size)} {kind}" for kind, size in _weight_kinds(found).items())
    values = count_text(sum(tensor.size for tensor in found.weights))
    rows += [
        ("operators", ", ".join(f"{count} {name}" for name, count in found.operators.items())),
        ("multiply-adds", count_text(found.multiply_adds) if found.multiply_adds else ""),
        ("weights", f"{values} values: {', '.join(kinds)}" if found.weights else "none"),
    ]
    if found.memory:
        sizes = map(bytes_text, asdict(found.memory).values())
        rows.append(("memory", "{} packed weights, {} state, {} arena".format(*sizes)))
    if found.network:
        first, *fallbacks = placement_notes(found.network)
        rows.append(("backend", first.rpartition(" runs on ")[2]))
        rows += [("fallback", note) for note in fallbacks]
    return [row for row in rows if row[1]]


def inspection_document(found: Inspection) -> dict[str, Any]:
    def tensor(each: Tensor) -> dict[str, Any]:
        return tensor_document(each) | {"index": each.index, "is_constant": each.is_constant}

    def end(each: Tensor) -> dict[str, Any]:
        return tensor_document(each) | {"shape_signature": each.shape_signature or each.shape}

    inferred = {old: new for f in found.layers for old, new in zip(f.layer.outputs, f.outputs)}
    layers = [
        {
            "index": facts.layer.index,
            "name": facts.layer.name,
            "operator": facts.layer.operator.name,
            "options": facts.options,
            "inputs": [each and tensor(inferred.get(each, each)) for each in facts.layer.inputs],
            "outputs": list(map(tensor, facts.outputs)),
            "multiply_adds": facts.multiply_adds,
            "backend": facts.place or None,
        }
        for facts in found.layers
    ]
    return (placement_document(found.network) if found.network else {}) | {
        "model": found.model.name,
        "description": found.model.description,
        "can_run": not found.problems,
        "problems": found.problems,
        "warnings": found.warnings,
        "inputs": list(map(end, found.inputs)),
        "outputs": list(map(end, found.outputs)),
        "signatures": {
            name: {"inputs": list(signature.inputs), "outputs": list(signature.outputs)}
            for name, signature in found.model.signatures.items()
        },
        "metadata": (asdict(found.stated) if found.stated else {})
        | {"entries": list(found.model.metadata)},
        "compiled": found.compiled,
        "language": found.language,
        "operators": found.operators,
        "multiply_adds": found.multiply_adds,
        "weights_bytes": _weight_kinds(found),
        "memory": asdict(found.memory) if found.memory else None,
        "layers": layers,
    }


def dot_text(found: Inspection) -> str:
    """Nodes go by number, so names appear only inside quoted labels."""
    lines = ["digraph model {", "  node [shape=box, style=rounded, fontname=sans];"]
    sources: dict[Tensor, tuple[str, Tensor]] = {}  # the node that makes it, and its inferred form

    def node(key: str, texts: list[str], reads: list[Tensor], extra: str = "") -> None:
        lines.append(f"  {key} [label={_label(*texts)}{extra}];")
        for maker, tensor in (sources[each] for each in reads if each in sources):
            lines.append(f"  {maker} -> {key} [label={_label(shape_text(tensor.shape))}];")

    for at, (tensor, named) in enumerate(zip(found.graph.inputs, found.inputs)):
        node(f"input{at}", [named.name, named.dtype.name], [], ", shape=ellipse")
        sources[tensor] = f"input{at}", named
    for at, facts in enumerate(found.layers):
        layer, colour = facts.layer, ", color=red" * (facts.place == "unsupported")
        texts = [f"{layer.index} {layer.operator.name}", layer.name[-40:], facts.place]
        node(f"layer{at}", texts, layer.given_inputs, colour)
        sources |= {old: (f"layer{at}", new) for old, new in zip(layer.outputs, facts.outputs)}
    for at, (tensor, named) in enumerate(zip(found.graph.outputs, found.outputs)):
        node(f"output{at}", [named.name, named.dtype.name], [tensor], ", shape=ellipse")
    return "\n".join([*lines, "}\n"])


def _label(*texts: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(text).translate(escapes) for text in texts if text) + '"'
