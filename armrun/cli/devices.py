"""`armrun devices`: what this machine can run models on."""

from __future__ import annotations

from typing import Any

import click

from armrun.backends import backend_class, default_threads
from armrun.backends.base import Options
from armrun.backends.cpu.target import Target, isas
from armrun.backends.opencl.driver import choose_device, devices
from armrun.cli.common import options
from armrun.errors import Unsupported
from armrun.report.console import fields, show, table
from armrun.report.text import bytes_text, print_json
from armrun.tools.bench.machine import start_benchmark

FORMAT_VERSION = 1
DEVICE_KEYS = ["index", "name", "platform", "kind", "version", "driver", "compute_units"]
DEVICE_KEYS += ["max_group", "local_bytes", "memory_bytes"]


@click.command("devices")
@options("isa", "device", "json")
def command(isa: str | None, device: str | None, as_json: bool) -> None:
    """List the CPU's features and the OpenCL devices.

    \b
    Example:
      armrun devices --json
    """
    found: dict[str, Any] = {
        "cpu": describe_cpu(isa),
        "opencl": describe_opencl(device),
        "litert": litert_version(),
    }
    if as_json:
        print_json({"format": FORMAT_VERSION} | found)
    else:
        show(*parts(**found))


def describe_cpu(isa: str | None) -> dict[str, Any]:
    machine = start_benchmark().machine
    return {
        "name": machine.cpu,
        "architecture": machine.architecture,
        "threads": default_threads(),
        "features": machine.features,
        "levels": isas(),
        "level": Target.here(Options(isa=isa)).isa,
    }


def describe_opencl(wanted: str | None) -> dict[str, Any]:
    try:
        listed = [{key: getattr(each, key) for key in DEVICE_KEYS} for each in devices()]
    except Unsupported as error:
        if wanted:
            raise
        return {"devices": [], "chosen": None, "problem": str(error)}
    return {"devices": listed, "chosen": choose_device(wanted).index, "problem": None}


def litert_version() -> str | None:
    try:
        return backend_class("litert")(Options()).level.split()[0]
    except Unsupported:
        return None


def parts(cpu: dict[str, Any], opencl: dict[str, Any], litert: str | None) -> list[Any]:
    rows = [
        ("CPU", f"{cpu['name']}, {cpu['architecture']}"),
        ("threads", cpu["threads"]),
        ("features", " ".join(cpu["features"]) or "none that armrun uses"),
        ("ISAs", " ".join(cpu["levels"])),
        ("in use", cpu["level"]),
        ("LiteRT", litert or "not installed"),
        ("OpenCL", opencl["problem"] or f"device {opencl['chosen']} is in use"),
    ]
    columns = [">#", "device", "platform", "kind", ">units", ">memory"]
    listed = [
        [each[key] for key in ("index", "name", "platform", "kind", "compute_units")]
        + [bytes_text(each["memory_bytes"])]
        for each in opencl["devices"]
    ]
    return [fields(rows), *(["", table(columns, listed)] if listed else [])]
