"""A fuzzer for the .tflite, ONNX and YAML readers, and for whatever runs what they accept.

    python tests/fuzz.py --seconds 600 --out findings [MODEL...]

It damages the operator cases and the given models, then loads and runs each in a forked child.
A fault is anything but a finished run or an `armrun.Error`. The first file of each kind is kept.
"""

import argparse
import collections
import contextlib
import faulthandler
import os
import random
import re
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnx_models

import armrun
import armrun.formats.onnx.reader  # so that the children inherit it
from armrun import formats
from armrun.data.arrays import write_archive
from armrun.formats import flat
from armrun.formats.tflite.writer import describe, write
from armrun.formats.yaml import writer
from armrun.tools.validate.cases import all_cases

NETWORKS = Path(__file__).with_name("networks")
CPU_SECONDS_EACH = 10
LOOP_SECONDS = 1
ADDRESS_SPACE_BYTES = 4 << 30
INTEGERS = (0, 1, -1, 2, -2, 3, 4, 5, 7, 8, 16, 17, 33, 127, -128, 255, 4096, 65536)
INTEGERS += (1 << 30, 2**31 - 1, -(2**31))
REALS = (0.0, -1.0, 0.5, 1e-45, 1e-30, 1e-9, 1e9, 3e38, np.inf, np.nan)
WORDS = ("null", "[]", "{}", "true", "''", "previous", "input", "$x", "*a", "&a 1", "[[1], []]")
WORDS += ("[1, 2]", "[0]", "1.5", "1e39", ".nan", "{shape: [2]}", "{values: 1}", "[null]", '"\\0"')
WORDS += ("int8", "bool", "float16", "int64", "complex64", "99999999999999999999", "same")
WORDS += tuple(map(str, INTEGERS))


def damage_bytes(rng, content):
    data = bytearray(content)
    for _ in range(rng.choice((1, 1, 2, 4))):
        at = rng.randrange(len(data))
        if rng.random() < 0.5:
            data[at] = rng.randrange(256)
        else:
            at -= at % 4
            data[at : at + 4] = rng.choice(INTEGERS).to_bytes(4, "little", signed=True)
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.05 else data)


def other_number(rng, value):
    if value.dtype.kind == "f":
        return value.dtype.type(rng.choice(REALS))
    number = rng.choice(INTEGERS) if rng.random() < 0.6 else int(value) + rng.choice((-1, 1))
    return np.array(number).astype(value.dtype)[()]


def other_array(rng, array):
    if array.dtype == np.uint8 and array.size % 4 == 0:  # a constant's bytes: often sizes or axes
        return other_array(rng, array.view(np.int32)).view(np.uint8)
    if not array.size or rng.random() < 0.25:
        return np.resize(array, max(array.size + rng.choice((-1, 1)), 0))
    array, at = array.copy(), rng.randrange(array.size)
    array[at] = other_number(rng, array[at])
    return array


def damage_tables(rng, model):
    """A well-formed FlatBuffer with wrong values, which gets further than damaged bytes do."""
    root, places = describe(model), []
    tables = [root]
    for table in tables:
        for slot, value in table.items():
            if isinstance(value, np.generic | np.ndarray):
                places.append((table, slot))
            elif isinstance(value, dict | list):
                tables += [value] if isinstance(value, dict) else value
    for table, slot in rng.sample(places, rng.choice((1, 1, 1, 2, 3))):
        change = other_array if isinstance(table[slot], np.ndarray) else other_number
        table[slot] = None if rng.random() < 0.1 else change(rng, table[slot])
    return flat.build(root, b"TFL3")


def damage_messages(rng, proto):
    """A well-formed ONNX file with wrong values."""
    messages, places = [proto], []
    for message in messages:
        for field, value in message.ListFields():
            if field.message_type:
                messages += [value] if hasattr(value, "ListFields") else value
            places.append((message, field.name, value))
    words = [value for _, _, value in places if isinstance(value, str)]

    def other(value):
        if isinstance(value, bytes):
            return other_array(rng, np.frombuffer(value, np.uint8)).tobytes()
        return rng.choice({str: words, float: REALS, int: INTEGERS}[type(value)])

    for message, name, value in rng.sample(places, rng.choice((1, 1, 1, 2, 3))):
        with contextlib.suppress(KeyError, IndexError, ValueError):  # not every value fits a field
            if isinstance(value, int | float | str | bytes):
                setattr(message, name, other(value))
            elif hasattr(value, "ListFields") or rng.random() < 0.1:
                message.ClearField(name)
            elif rng.random() < 0.3:
                del value[rng.randrange(len(value))]
            else:
                value[rng.randrange(len(value))] = other(value[0])
    return proto.SerializeToString()


def damage_text(rng, text):
    for _ in range(rng.choice((1, 1, 2))):
        pattern = rng.choice(
            (
                r"(?<=: )[^\s,{}\[\]]+",
                r"-?\d[\d.]*",
                r"\[[^][]*\]",
                r"[\w$]+",
                r", \w+: \w+",
                ".+\n",
            )
        )
        parts = list(re.finditer(pattern, text)) or [re.match("", text)]
        part, other = rng.choice(parts), rng.choice(parts).group()
        new = rng.choice((other, other, "", *rng.sample(WORDS, 3)))
        text = text[: part.start()] + new + text[part.end() :]
    return text


class Fuzzer:
    def __init__(self, folder, paths=()):
        self.folder, self.cases = folder, all_cases()
        self.paths = [*sorted(NETWORKS.glob("*.yaml")), *paths]

    def make(self, seed):
        """Writes one damaged model, and returns its files."""
        rng = random.Random(seed)
        path = rng.choice(self.paths) if rng.random() < 0.3 else None
        if path.suffix == ".onnx" if path else rng.random() < 0.3:
            proto = onnx.load(path) if path else onnx_models.model(rng.choice(onnx_models.EVERY))
            whole, file = proto.SerializeToString(), self.folder / f"{seed}.onnx"
            is_raw = rng.random() < 0.3
            file.write_bytes(damage_bytes(rng, whole) if is_raw else damage_messages(rng, proto))
            return [file]
        yaml, binary, weights = (self.folder / f"{seed}.{end}" for end in ("yaml", "tflite", "npz"))
        if path and path.suffix == ".yaml" and rng.random() < 0.8:
            yaml.write_text(damage_text(rng, path.read_text()))
            return [yaml]
        model = formats.read_model(path) if path else rng.choice(self.cases).model()
        if rng.random() < 0.7:
            with contextlib.suppress(armrun.Error):  # TFLite lacks some operators
                if rng.random() < 0.7:
                    binary.write_bytes(damage_tables(rng, model))
                else:
                    content = model.content or write(model)
                    binary.write_bytes(damage_bytes(rng, content))
                return [binary]
        try:
            text, arrays = writer.write(model, weights.name)
        except armrun.Error:  # YAML cannot hold block quantization
            binary.write_bytes(damage_tables(rng, model))
            return [binary]
        with weights.open("wb") as file:
            write_archive(file, arrays)
        if arrays and rng.random() < 0.1:
            weights.write_bytes(damage_bytes(rng, weights.read_bytes()))
        else:
            text = damage_text(rng, text)
        yaml.write_text(text)
        return [yaml, weights]


def load_and_run(path, seed, backend):
    rng = np.random.default_rng(seed)
    network = armrun.load(path, backend=backend, threads=1, exact=seed % 3 == 0)
    most = (1, 4, 200)[seed % 7 % 3]
    inputs = [
        np.resize(rng.integers(1 - most, most, 61).astype(tensor.dtype), tensor.shape)
        for tensor in network.inputs
        if tensor.dtype.kind != "V"
    ]
    if any(x.operator.name in ("WHILE", "Loop") for g in network.model.graphs for x in g.walk()):
        # A loop may rightly be endless, but then Ctrl-C must stop it.
        signal.signal(signal.SIGVTALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_VIRTUAL, LOOP_SECONDS)
    with contextlib.suppress(KeyboardInterrupt):
        network.run(*inputs)


def attempt(path, seed, args):
    try:
        load_and_run(path, seed, args.backend)
    except Exception as error:
        # An error that only wraps NumPy's complaint is harmless, but names no cause.
        cause = error.__cause__ if args.strict and error.__cause__ else error
        if isinstance(cause, armrun.Error):
            return "refused"
        frames = traceback.extract_tb(cause.__traceback__)
        last = ([frame for frame in frames if "armrun" in frame.filename] or frames)[-1]
        place = f"{Path(last.filename).name}:{last.name}"
        return f"{type(cause).__name__} in {place}\n{traceback.format_exc()}"
    return "ran"


def outcome_of(path, seed, args):
    """Gives "ran", "refused", or a fault's kind on one line and then its details."""
    with tempfile.TemporaryFile("w+") as report:
        if (child := os.fork()) == 0:
            try:
                warnings.simplefilter("error", RuntimeWarning)
                warnings.filterwarnings("ignore", ".* runs on ref")
                resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE_BYTES,) * 2)
                faulthandler.enable(report)
                faulthandler.register(signal.SIGPROF, report, chain=True)
                signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_EACH)
                print(attempt(path, seed, args), end="", file=report, flush=True)
            finally:
                os._exit(0)
        status = os.waitpid(child, 0)[1]
        report.seek(0)
        text = report.read()
    if os.WIFSIGNALED(status):
        frame = re.search(r'armrun/(\S+)", line \d+ in (\S+)', text)
        place = ":".join(frame.groups()) if frame else "native code"
        return f"{signal.Signals(os.WTERMSIG(status)).name} in {place}\n{text}"
    return text


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="*", type=Path, help="more small files to start from")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--count", type=int, default=10**9, help="stop after this many files")
    parser.add_argument("--seed", type=int, default=0, help="the first file's; it counts up")
    parser.add_argument("--backend", default="cpu,ref")
    parser.add_argument("--strict", action="store_true", help="also keep vague refusals")
    parser.add_argument("--out", type=Path, required=True, help="a folder for the findings")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    fuzzer, tally = Fuzzer(args.out, args.models), collections.Counter()
    armrun.load(
        NETWORKS / "blocks.yaml", backend=args.backend, threads=1
    )  # children inherit imports
    seed, end = args.seed, time.monotonic() + args.seconds
    while time.monotonic() < end and seed < args.seed + args.count:
        files = fuzzer.make(seed)
        outcome = outcome_of(files[0], seed, args)
        kind = outcome.partition("\n")[0]
        tally[kind] += 1
        if kind not in ("ran", "refused") and tally[kind] == 1:
            print(f"{files[0]}: {kind}", flush=True)
            files[0].with_suffix(".txt").write_text(outcome)
        else:
            for file in files:
                file.unlink()
        seed += 1
    print(", ".join(f"{count} {kind}" for kind, count in tally.most_common()))
    return int(bool(tally.keys() - {"ran", "refused"}))


if __name__ == "__main__":
    sys.exit(main())
