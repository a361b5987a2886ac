"""`bench --host` against our own sshd on the loopback address, and the board report."""

import csv
import getpass
import json
import os
import platform
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

import armrun
from armrun.cli import main
from armrun.tools import board_report
from armrun.tools.bench.results import read_benchmark

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
QUICK = ["--runs", "4", "--warmup", "1", "--threads", "1"]
NETWORK = "inputs:\n  x: {shape: [1, 8], dtype: float32}\nlayers:\n  - {type: relu}\n"


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def is_listening(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Every host's name leads to this server, and the user's own keys and settings are not read."""
    if not (SSHD and shutil.which("ssh")):
        pytest.skip("OpenSSH's server is not installed")
    top = tmp_path_factory.mktemp("ssh")
    home, temporary = top / "home", top / "temporary"
    temporary.mkdir()
    for name in ("host_key", "user_key"):
        subprocess.run(["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", top / name], check=True)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    (top / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {top}/host_key\nPidFile none\nStrictModes no\n"
        f"AuthorizedKeysFile {top}/user_key.pub\nAuthenticationMethods publickey\nPermitUserRC no\n"
        f"SetEnv HOME={home} TMPDIR={temporary} PATH=/usr/bin:/bin OPENBLAS_NUM_THREADS=1\n"
    )
    (top / "known_hosts").write_text(f"[127.0.0.1]:{port} {(top / 'host_key.pub').read_text()}")
    (top / "ssh_config").write_text(
        f"Host locked\nUser no-such-user\nHost *\nHostName 127.0.0.1\nPort {port}\nBatchMode yes\n"
        f"IdentityFile {top}/user_key\nIdentityAgent none\nUserKnownHostsFile {top}/known_hosts\n"
    )
    client = f'exec {shutil.which("ssh")} -F {top}/ssh_config "$@"'
    script(top / "bin/ssh", f"echo $$ > {top}/client.pid\n{client}")
    package = shlex.quote(str(Path(armrun.__file__).parent.parent))
    python = f'PYTHONPATH={package} exec {shlex.quote(sys.executable)} -m armrun "$@"'
    script(home / ".local/bin/armrun", f"echo $$ > {top}/board.pid\nprintf Welcome\n{python}")
    if not os.geteuid():
        os.makedirs("/run/sshd", exist_ok=True)
    with subprocess.Popen([SSHD, "-D", "-f", top / "sshd_config", "-E", top / "log"]) as sshd:
        try:
            assert wait_until(lambda: is_listening(port) or sshd.poll()) is True
            yield SimpleNamespace(top=top, home=home, temporary=temporary)
        finally:
            sshd.terminate()


@pytest.fixture
def board(server, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", f"{server.top}/bin:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    yield server
    wait_until(lambda: not os.listdir(server.temporary))


def bench(*words):
    return CliRunner().invoke(main, ["bench", *map(str, words)], catch_exceptions=False)


def test_a_board_gives_every_table_and_export(board):
    name = "a b'$(touch pwned);\".tflite"
    CliRunner().invoke(main, ["convert", "keyword_spotter_int8", name], catch_exceptions=False)
    files = ["--csv", "l.csv", "--trace", "t.json", "--armnn-json", "a.json", "--html", "p.html"]
    done = bench(name, "--host", "pi", "--vs", "ref", "--no-winograd", *QUICK, *files)
    assert done.exit_code == 0, done.stderr
    assert all(x in done.stdout for x in ("pi: ", "$(touch pwned)", "CONV_2D", "speed-up"))
    assert "pi: --no-winograd has no effect" in done.stderr
    assert {row["host"] for row in csv.DictReader(Path("l.csv").read_text().splitlines())} == {"pi"}
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    assert {"load", "inference", "CONV_2D"} <= {event.get("cat") for event in events}
    assert json.loads(Path("a.json").read_text()) and "Timeline" in Path("p.html").read_text()
    assert not list(board.top.rglob("pwned")) and not Path("pwned").exists()


def test_several_hosts_give_one_table_and_one_failure_loses_nothing(board):
    done = bench("pooling", "--host", "pi", "--host", "locked", "--host", "rock", *QUICK)
    assert done.exit_code == 2 and "locked: ssh cannot connect" in done.stderr
    heading, _, row = done.stdout.splitlines()[-3:]
    assert heading.split() == ["model", "pi", "rock"] and row.count("(1)") == 2


def test_a_network_takes_its_files_along_and_the_result_is_stored(board):
    Path("inner.yaml").write_text(NETWORK)
    Path("outer.yaml").write_text(
        NETWORK.replace("{type: relu}", "{type: model, path: inner.yaml}")
    )
    Path("out.json").write_text(bench("outer.yaml", "--host", "pi", "--json", *QUICK).stdout)
    stored = read_benchmark(Path("out.json"))
    assert [(each.model, each.host) for each in stored.results] == [("outer", "pi")]
    assert stored.machine.host == "pi" and stored.machine.after


def test_a_gate_runs_on_each_board_and_an_input_file_is_refused(board):
    Path("net.yaml").write_text(NETWORK)
    words = ["--baseline", "pooling", "--max-regression", "900000%", "--seconds", "0.1", "--json"]
    done = bench("net.yaml", "--host", "pi", "--host", "rock", "--threads", "1", *words)
    changes = json.loads(done.stdout)["changes"]
    assert [each["host"] for each in changes] == ["pi", "rock"]
    assert changes[0]["differences"]["model"] == ["pooling", "net"]
    done = bench("net.yaml", "--host", "pi", "-i", "x.npy")
    assert done.exit_code == 2 and "-i does not work with --host" in done.stderr


def test_the_boards_own_errors_arrive(board):
    done = bench("pooling", "--host", "pi", "--cpus", "8000", *QUICK)
    assert done.exit_code == 2 and "pi: --cpus: there is no CPU 8000" in done.stderr


def test_a_missing_or_old_armrun_is_named_with_the_way_out(board):
    old = script(board.home / "old; touch pwned", "echo 'Error: No such option' >&2; exit 2")
    for program, problem in (("absent", "is not installed"), (old, "too old")):
        done = bench("pooling", "--host", "pi", "--remote-armrun", program)
        assert done.exit_code == 2 and problem in done.stderr and "pipx install" in done.stderr


@pytest.mark.parametrize("host", ["-oProxyCommand=true", "a;b", "$(a)", "a b", "", "-a@b", "a@-b"])
def test_a_name_that_is_no_host_never_reaches_ssh(host, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(script(tmp_path / "ssh", f": > {tmp_path}/called").parent))
    done = bench("pooling", f"--host={host}")
    assert done.exit_code == 2 and "is not like" in done.stderr
    assert not (tmp_path / "called").exists()


@pytest.mark.parametrize("lost", ["connection", "desk"])
def test_a_lost_end_leaves_nothing_on_the_board(board, lost):
    Path("net.yaml").write_text(NETWORK)
    words = ["bench", "net.yaml", "--host", "pi", "--seconds", "3600", "--csv", "l.csv"]
    command = [sys.executable, "-m", "armrun", *words]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as desk:
        wait_until(lambda: list(board.temporary.rglob("weights.npz")))
        client, remote = (int((board.top / f"{x}.pid").read_text()) for x in ("client", "board"))
        os.kill(client if lost == "connection" else desk.pid, signal.SIGKILL)
        said = desk.communicate(timeout=120)[1]
    if lost == "connection":
        assert desk.returncode == 2 and "pi: the connection was lost" in said
    wait_until(lambda: not Path(f"/proc/{remote}/cwd").exists())
    assert not os.listdir(board.temporary) and not Path("l.csv").exists()


def test_a_report_has_every_part_and_no_names(tmp_path, monkeypatch):
    run, names = board_report._run, ["alice", "alices-pi", str(Path.home())]
    shorter = {
        "validate": ["--operator", "SQUARE", "--backend", "neon"],
        "bench": ["keyword_spotter_int8"],
    }
    shorter["bench"] += QUICK

    def briefly(*words):
        ran = run(*words, *shorter[words[0]])
        return ran | {"notices": f"{names[2]}/x of alice@alices-pi, no malice"}

    monkeypatch.setattr(board_report, "_run", briefly)
    monkeypatch.setattr(getpass, "getuser", lambda: "alice")
    monkeypatch.setattr(platform, "node", lambda: "alices-pi.example")
    done = CliRunner().invoke(main, ["devices", "--report", str(tmp_path / "r.json")])
    assert done.exit_code == 0, done.stderr
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["devices"]["cpu"]["clusters"] and report["validate"]["output"]["passed"]
    (result,) = report["bench"]["output"]["results"]
    assert [x["backend"] for x in result["versus"]] == ["litert"] * bool(
        report["devices"]["litert"]
    )
    assert report["bench"]["notices"] == "[private]/x of [private]@[private], no malice"


def test_a_report_keeps_a_command_that_failed():
    ran = board_report._run("validate", "--operator", "NO_SUCH")
    assert (ran["status"], ran["output"]) == (2, None) and "NO_SUCH" in ran["notices"]
