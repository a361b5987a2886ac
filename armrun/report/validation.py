"""What `validate` found, as tables and as JSON."""

import math
from collections.abc import Sequence
from typing import Any

from armrun.graph import Layer
from armrun.report.console import styled, table
from armrun.report.inspection import layer_cells
from armrun.report.placement import backend_text
from armrun.report.text import plural
from armrun.tools.validate.deviation import Deviation
from armrun.tools.validate.diagnosis import Diagnosis, Finding
from armrun.tools.validate.model import ModelCheck, OutputCheck
from armrun.tools.validate.operators import Tally

LISTED_FAILURES = 20
LISTED_FINDINGS = 15


def verdict(passed: bool, text: str = "") -> Any:
    word = styled("ok", "green") if passed else styled("FAILED", "bold red")
    return styled("") + word + styled(text and f": {text}")


def _snr(deviation: Deviation | None) -> str:
    if deviation is None:
        return ""
    return "exact" if deviation.snr_db == math.inf else f"{deviation.snr_db:.1f}"


def _errors(deviation: Deviation | None) -> tuple[str, str]:
    """The worst, in steps or else as a share of the largest value, and the SNR."""
    if deviation is None:
        return "", ""
    share = f"{deviation.worst / (deviation.peak or 1):.0e}" if deviation.worst else "0"
    return share if deviation.steps is None else f"{deviation.steps:.4g}", _snr(deviation)


def _deviation_document(deviation: Deviation | None) -> dict[str, Any] | None:
    if deviation is None:
        return None
    return {"steps": deviation.steps, "max_error": deviation.worst, "snr_db": deviation.snr_db}


def _layer_document(layer: Layer) -> dict[str, Any]:
    return {"index": layer.index, "name": layer.name, "operator": layer.operator.name}


def cases_parts(tallies: Sequence[Tally], against: str) -> list[Any]:
    columns = ["backend", ">operators", ">passed", ">failed", ">declined", ">not reached"]
    rows, failures = [], []
    for each in tallies:
        name = backend_text(each.backend, each.level)
        failed = styled(len(each.failed), "bold red" if each.failed else "")
        counts = len(each.passed), each.passed.total(), failed, len(each.declined)
        rows.append((name, *counts, each.not_reached))
        failures += [f"{name}: {case}: {fault}" for case, fault in each.failed.items()]
    parts: list[Any] = [table(columns, rows), "", *failures[:LISTED_FAILURES]]
    if failures[LISTED_FAILURES:]:
        parts.append(f"and {len(failures) - LISTED_FAILURES} more, which --json lists")
    if any(tally.declined for tally in tallies):
        parts.append("A declined case is one that the backend leaves to the next; --json says why.")
    if any(tally.not_reached for tally in tallies):
        parts.append("Time ran out before some cases were reached; --all runs them all.")
    operators = {operator for tally in tallies for operator in tally.passed}
    checks = sum(tally.passed.total() for tally in tallies)
    text = f"{plural(checks, 'check')} of {plural(len(operators), 'operator')} agree with {against}"
    text += f", and {len(failures)} do not" if failures else ""
    return [*parts, verdict(all(tally.is_good for tally in tallies), text)]


def cases_document(tallies: Sequence[Tally]) -> list[dict[str, Any]]:
    return [
        {
            "name": tally.backend,
            "level": tally.level,
            "operators": len(tally.passed),
            "passed": dict(sorted(tally.passed.items())),
            "failed": tally.failed,
            "declined": tally.declined,
            "not_reached": tally.not_reached,
        }
        for tally in tallies
    ]


def _allowance(check: OutputCheck) -> str:
    text = f"{check.allowed:.2%}"
    text += f" or {plural(check.allowed_steps, 'step')}" if check.allowed_steps else ""
    return text if check.min_snr is None else f"{text}, and {check.min_snr:g} dB"


def model_parts(name: str, check: ModelCheck) -> list[Any]:
    parts: list[Any] = []
    if check.layers:
        columns = [">#", "~name", "operator", ">own\nsteps", ">own\ndB"]
        columns += [">so far\nsteps", ">so far\ndB", ">"]
        rows = []
        for each in check.layers:
            mark = "ref" if each.backend == "ref" else "" if each.passed else verdict(False)
            errors = *_errors(each.worst), *_errors(each.accumulated)
            rows.append((*layer_cells(each.layer), *errors, mark))
        legend = "Steps: the largest error; for floats, its share of the largest value. dB: SNR."
        parts += [table(columns, rows), styled(legend, "dim"), ""]
    columns = ["~output", "against", ">steps", ">dB", ">error", ">allowed", ">"]
    outputs = []
    for end in check.outputs:
        limits = f"{end.deviation.relative:.2%}", _allowance(end), verdict(end.passed)
        outputs.append((end.tensor.name, end.against, *_errors(end.deviation), *limits))
    wrong = [each.layer for each in check.layers if not each.passed]
    text = f"{name}: {len(wrong)} of {len(check.layers)} layers are wrong" if wrong else name
    text += f"; the first is {wrong[0]}" if wrong else ""
    if check.precision != "fp32":
        safety = "safe" if check.passed else "not safe"
        text = f"{name}: {check.precision} is {safety} on these inputs"
        if first := check.first_overflow:
            text += f"; {first.layer} is the first that overflows. In float32 its largest value is "
            text += f"{first.accumulated.peak:.3g}, and fp16 holds 65504"
        elif wrong:
            text += f"; {wrong[0]} is the first that loses too much"
    return [*parts, table(columns, outputs), "", verdict(check.passed, text)]


def model_document(check: ModelCheck) -> dict[str, Any]:
    layers = [
        _layer_document(each.layer)
        | {"backend": each.backend, "passed": each.passed, "own": _deviation_document(each.worst)}
        | {"accumulated": _deviation_document(each.accumulated)}
        for each in check.layers
    ]
    outputs = [
        {"name": each.tensor.name, "against": each.against, "passed": each.passed}
        | {"error": each.deviation.relative, "allowed": each.allowed}
        | {"allowed_steps": each.allowed_steps}
        | (_deviation_document(each.deviation) or {})
        for each in check.outputs
    ]
    first = check.first_overflow and _layer_document(check.first_overflow.layer)
    return {"layers": layers, "outputs": outputs, "notes": check.notes, "first_overflow": first}


def diagnosis_parts(diagnosis: Diagnosis, min_snr: float | None) -> list[Any]:
    findings = diagnosis.findings
    columns = [">#", "~name", "operator", ">effect\ndB", ">own\ndB", ">so far\ndB"]
    columns += [">satu-\nrated", ">range\nused"]
    rows = []
    for each in findings[:LISTED_FINDINGS]:
        ratios = map(_snr, (each.effect, each.own, each.accumulated))
        shares = ("" if x is None else f"{x:.1%}" for x in (each.saturation, each.range_used))
        rows.append((*layer_cells(each.layer), *ratios, *shares))
    outputs = [(t.name, *_errors(deviation)) for t, deviation in diagnosis.outputs]
    parts = [
        f"{len(findings)} of {diagnosis.layers} layers have a counterpart. The most harmful:",
        table(columns, rows),
        styled("Effect: the outputs' SNR if only this layer's own error were made.", "dim"),
        "",
        table(["~output", ">steps", ">dB"], outputs),
        "",
    ]
    if findings and findings[0].effect and findings[0].effect.noise:
        parts.append(_blame(findings[0]))
    if min_snr is not None:
        text = f"the worst output has {diagnosis.snr_db:.1f} dB, and --min-snr is {min_snr:g}"
        parts.append(verdict(diagnosis.snr_db >= min_snr, text))
    return parts


def _blame(finding: Finding) -> str:
    text = f"The largest error comes from {finding.layer}"
    span = f"its values span {finding.least:.3g} to {finding.most:.3g}"
    if (finding.saturation or 0) > 0.01:
        return f"{text}: {span}, and {finding.saturation:.0%} of them are outside its range."
    if finding.range_used is not None and finding.range_used < 0.1:
        return f"{text}: {span}, but one step is {finding.layer.output.scale:.3g}."
    return f"{text}."


def diagnosis_document(diagnosis: Diagnosis) -> dict[str, Any]:
    layers = [
        _layer_document(each.layer)
        | {"counterpart": _layer_document(each.other)}
        | {key: _deviation_document(getattr(each, key)) for key in ("effect", "own", "accumulated")}
        | {"saturation": each.saturation, "range_used": each.range_used}
        for each in diagnosis.findings
    ]
    outputs = [{"name": t.name} | (_deviation_document(x) or {}) for t, x in diagnosis.outputs]
    return {"snr_db": diagnosis.snr_db, "outputs": outputs, "layers": layers}
