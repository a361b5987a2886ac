"""Runs a benchmark on a board through the system's ssh. Both ends are here.

The board greets. The desk then sends a line of JSON and the models' bytes, and reads lines of JSON.
It keeps its end open meanwhile, so the end of the board's input means that the desk is gone.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from armrun import formats
from armrun.errors import Error, require
from armrun.formats.sources import CONFIGS, is_yaml, read_bytes

GREETING = b"armrun-remote 1\n"  # the number rises with any change to the messages
# The only text that a shell sees. The program's name comes as data, and pipx installs outside the
# PATH that sshd sets.
SCRIPT = 'IFS= read -r armrun; PATH="$PATH:$HOME/.local/bin"; exec "$armrun" bench --serve'
OPTIONS = ["-T", "-oConnectTimeout=20", "-oServerAliveInterval=10", "-oServerAliveCountMax=3"]
INSTALL = (
    "on the board, run `pipx install --force .` in a clone of this release, "
    "or name its armrun with --remote-armrun"
)
SSH_FAILED, NOT_FOUND = 255, (126, 127)
CHUNK_BYTES = 1 << 20


def check_host(host: str) -> None:
    """ssh itself hands the name to a shell, under ProxyCommand or Match."""
    is_plain = re.fullmatch(r"(ssh://)?(\w[\w.@+-]*@)?[\w:\[][\w.:%\[\]-]*", host)
    require(is_plain, f"--host {host!r} is not like USER@BOARD or ssh://USER@BOARD:PORT")
    require(shutil.which("ssh"), "--host needs ssh; install OpenSSH's client")


def _files(path: Path) -> dict[str, Any]:
    """A model's file first, and then what it needs beside it."""
    if path.parent == CONFIGS:
        return {}
    if not is_yaml(path) and path.suffix.lower() != ".onnx":
        return {path.name: read_bytes(path)}
    kind, content, weights = formats.source_of(formats.read_model(path))  # with all that it names
    return {f"{path.stem}.{kind}": content, formats.SOURCE_WEIGHTS: weights}


def ask(
    host: str, program: str, paths: Sequence[Path], request: dict[str, Any]
) -> Generator[dict[str, Any], None, None]:
    """The board's messages."""
    files = [_files(path) for path in paths]
    models = [
        {"name": path.stem, "sizes": {name: len(content) for name, content in own.items()}}
        for path, own in zip(paths, files)
    ]
    command, pipe = ["ssh", *OPTIONS, "--", host, f"sh -c '{SCRIPT}'"], subprocess.PIPE
    with tempfile.TemporaryFile() as errors:
        ssh: Any = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors)
        is_greeted = False
        try:
            with suppress(BrokenPipeError):  # the exit status will say why
                _send(ssh.stdin, os.fsencode(program.removeprefix("~/")) + b"\n")
                # The user's shell may print something first.
                lines = (line for line in ssh.stdout if b"armrun-remote " in line)
                if is_greeted := next(lines, b"").endswith(GREETING):
                    _send(ssh.stdin, json.dumps(request | {"models": models}).encode() + b"\n")
                    _send(ssh.stdin, *(content for own in files for content in own.values()))
            while is_greeted and (line := ssh.stdout.readline()).endswith(b"\n"):
                if not (message := json.loads(line)):
                    return
                yield message
        finally:
            with suppress(BrokenPipeError):
                ssh.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                ssh.wait(5)  # while the board clears up
            ssh.kill()
            status = ssh.wait()
            ssh.stdout.close()
        errors.seek(0)
        said = errors.read().decode(errors="replace").strip().rpartition("\n")[2].strip()
    if is_greeted:
        raise Error(f"the connection was lost, or armrun was stopped there ({said or status})")
    if status == SSH_FAILED:
        raise Error(f"ssh cannot connect ({said}); check that `ssh {host}` works")
    if status in NOT_FOUND:
        raise Error(f"{program} is not installed; {INSTALL}")
    raise Error(f"its armrun is too old, or does not start ({said or status}); {INSTALL}")


def _send(pipe: IO[bytes], *contents: Any) -> None:
    pipe.writelines(contents)
    pipe.flush()


@contextmanager
def serving() -> Iterator[tuple[dict[str, Any], list[Path], Callable[..., None]]]:
    """The board's end: the request, the models' files, and a way to send messages."""
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with os.fdopen(os.dup(1), "wb") as pipe, tempfile.TemporaryDirectory(prefix="armrun-") as top:
        os.dup2(2, 1)  # drivers may print
        tempfile.tempdir = top
        _send(pipe, GREETING)
        require((line := sys.stdin.buffer.readline()).endswith(b"\n"), "no request came")
        request, paths = json.loads(line), []
        for model in request["models"]:
            folder = Path(tempfile.mkdtemp())
            saved = [_receive(folder / Path(name).name, n) for name, n in model["sizes"].items()]
            paths.append(saved[0] if saved else CONFIGS / f"{model['name']}.yaml")
        try:
            threading.Thread(target=_stop_with_the_desk, daemon=True).start()
            yield request, paths, lambda **said: _send(pipe, json.dumps(said).encode() + b"\n")
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # nothing may cut the clearing up short
        _send(pipe, b"{}\n")


def _receive(path: Path, size_bytes: int) -> Path:
    with path.open("wb") as file:
        while size_bytes:
            require(chunk := sys.stdin.buffer.read(min(size_bytes, CHUNK_BYTES)), "it is cut short")
            size_bytes -= file.write(chunk)
    return path


def _stop_with_the_desk() -> None:
    os.read(0, 1)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
