"""What a board's owner can attach to an issue: the machine, its checks and its speed."""

import getpass
import json
import platform
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from armrun import __version__


def board_report(devices: dict[str, Any], isa: str | None, device: str | None) -> dict[str, Any]:
    level, chosen = ["--isa", isa] if isa else [], ["--device", device] if device else []
    rival = ["--vs", "litert"] if devices["litert"] else []
    parts = {"validate": _run("validate", *level, *chosen), "bench": _run("bench", *level, *rival)}
    if any(each["kind"] == "GPU" for each in devices["opencl"]["devices"]):
        parts["bench_opencl"] = _run("bench", "--backend", "opencl", *chosen)
    names = [str(Path.home()), platform.node(), platform.node().partition(".")[0]]
    with suppress(OSError, KeyError):  # a container's user may have no name
        names.append(getpass.getuser())
    private = "|".join(re.escape(name) for name in names if len(name) > 1)
    found = _without(re.compile(rf"(?<!\w)({private})(?!\w)"), {"devices": devices, **parts})
    return {"format": "armrun-report", "version": 1, "armrun": __version__, **found}


def _run(*words: str) -> dict[str, Any]:
    """In a process of its own, because a crash is what the report is most needed for."""
    command = [sys.executable, "-m", "armrun", *words, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    ran = {"command": " ".join(words), "status": done.returncode, "notices": done.stderr}
    with suppress(ValueError):
        return ran | {"output": json.loads(done.stdout.strip().rpartition("\n")[2])}
    return ran | {"output": None}


def _without(names: re.Pattern[str], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without(names, each) for key, each in value.items()}
    if isinstance(value, list):
        return [_without(names, each) for each in value]
    return names.sub("[private]", value) if isinstance(value, str) else value
