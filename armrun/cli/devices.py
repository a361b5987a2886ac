"""`armrun devices`: what this machine can run models on."""

import json
from pathlib import Path
from typing import Any

import click

from armrun.backends import backend_class, default_threads
from armrun.backends.base import Options
from armrun.backends.cpu.target import Target, isas
from armrun.backends.opencl.driver import choose_device, devices
from armrun.backends.topology import Topology, system_text
from armrun.cli.common import file_option, options
from armrun.data.files import write_text
from armrun.errors import Unsupported
from armrun.report.console import fields, show, table
from armrun.report.text import bytes_text, notice, print_document
from armrun.tools.bench.machine import describe
from armrun.tools.board_report import board_report

DEVICE_KEYS = ["index", "name", "platform", "kind", "version", "driver", "compute_units"]
DEVICE_KEYS += ["max_group", "local_bytes", "memory_bytes"]


@click.command("devices")
@options("isa", "device", "json")
@file_option(
    "--report",
    help="Also validate and time the built-in suite, and write a file to attach to an issue.",
)
def command(isa: str | None, device: str | None, as_json: bool, report: Path | None) -> None:
    """List the CPU's cores and features, and the OpenCL devices.

    \b
    Examples:
      armrun devices --json
      armrun devices --report board.json
    """
    cpu, opencl = describe_cpu(isa), describe_opencl(device)
    found: dict[str, Any] = {"cpu": cpu, "opencl": opencl, "litert": litert_version()}
    if as_json:
        print_document(**found)
    else:
        show(*parts(**found))
    if report:
        notice("validating and timing, which takes a few minutes")
        write_text(report, json.dumps(board_report(found, isa, device), indent=1))
        notice(f"wrote {report}")


def describe_cpu(isa: str | None) -> dict[str, Any]:
    machine, cores = describe(), Topology.read()
    return {
        "name": machine.cpu,
        "architecture": machine.architecture,
        "board": system_text("proc/device-tree/model").strip("\0\n") or None,
        "threads": default_threads(),
        "usable": cores.usable,
        "clusters": [vars(each) for each in cores.clusters()],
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


def _cluster_text(
    cpus: list[int], capacity: int, is_fast: bool, cache_bytes: int | None, cache_sharers: int
) -> str:
    is_run = len(cpus) > 1 and cpus[-1] - cpus[0] == len(cpus) - 1
    names = f"{cpus[0]}-{cpus[-1]}" if is_run else ",".join(map(str, cpus))
    text = f"CPUs {names}: {'fast' if is_fast else 'little'}, capacity {capacity}"
    sharing = "each" if cache_sharers == 1 else f"for {cache_sharers}"
    return f"{text}, L2 {bytes_text(cache_bytes)} {sharing}" if cache_bytes else text


def parts(cpu: dict[str, Any], opencl: dict[str, Any], litert: str | None) -> list[Any]:
    rows = [
        ("CPU", ", ".join(filter(None, (cpu["board"], cpu["name"], cpu["architecture"])))),
        *(("cluster", _cluster_text(**each)) for each in cpu["clusters"]),
        ("threads", cpu["threads"]),
        ("features", " ".join(cpu["features"]) or "none that armrun uses"),
        ("ISAs", " ".join(cpu["levels"])),
        ("in use", cpu["level"]),
        ("LiteRT", litert or "not installed"),
        ("OpenCL", opencl["problem"] or f"device {opencl['chosen']} is in use"),
    ]
    columns = [">#", "device", "platform", "kind", ">units", ">memory"]
    keys = "index", "name", "platform", "kind", "compute_units"
    listed = [
        [*map(each.get, keys), bytes_text(each["memory_bytes"])] for each in opencl["devices"]
    ]
    return [fields(rows), *(["", table(columns, listed)] if listed else [])]
