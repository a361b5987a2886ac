"""Measures a language model beside LiteRT-LM and llama.cpp, which take turns with armrun.

    python benchmarks/language.py model.litertlm --litert-lm PATH --llama-bench PATH --gguf FILE

Each turn is a new process that warms up, reads a prompt and writes an answer. Memory is the peak of
its anonymous and shared pages, which Linux cannot reclaim, sampled every 20 ms. The last lines give
the mean log-likelihood of a text on armrun, and on LiteRT for the same file.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

import armrun
from armrun import formats
from armrun.language.decoder import layout_of


def watch(*command: object) -> tuple[str, float]:
    """A command's output, and its peak of unreclaimable memory in MiB."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        child, peak = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors), 0
        while child.poll() is None:
            with suppress(OSError):
                status = Path(f"/proc/{child.pid}/status").read_text()
                peak = max(peak, sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status))))
            time.sleep(0.02)
        output.seek(0)
        errors.seek(0)
        if child.returncode:
            sys.exit(f"{command[0]} failed:\n{errors.read()[-2000:]}")
        return output.read(), peak / 1024


def own_turn(args: argparse.Namespace) -> None:
    """The time to the first token counts as prefill. The tokenizer is loaded, as in real use."""
    model = armrun.LanguageModel(args.model, threads=args.threads)
    list(model.generate("Hello", raw=True, max_tokens=1))
    prompt = np.random.default_rng(0).integers(10, 200, args.prefill).tolist()
    for _ in range(2):
        marks = [time.perf_counter()]
        tokens = model.generate(prompt, max_tokens=args.decode + 1, stop=())
        marks += (time.perf_counter() for _ in tokens)
    print(args.prefill / (marks[1] - marks[0]), (len(marks) - 2) / (marks[-1] - marks[1]))


def ours(args: argparse.Namespace) -> list[float]:
    text, memory = watch(sys.executable, *sys.argv, "--turn")
    return [*map(float, text.split()), memory]


def litert_lm(args: argparse.Namespace) -> list[float]:
    options = f"-p {args.prefill} -d {args.decode} --cpu-thread-count {args.threads}".split()
    options += ["--backend", "cpu", "--cache", "no"]
    text, memory = watch(args.litert_lm, "benchmark", args.model, *options)
    found = (re.findall(rf"{name} speed:\s+([\d.]+)", text) for name in ("Prefill", "Decode"))
    return [*(float(each[0]) for each in found), memory]


def llama_cpp(args: argparse.Namespace) -> list[float]:
    """Its answer starts from an empty cache, which favours it a little."""
    options = f"-p {args.prefill} -n {args.decode} -t {args.threads} -r 1 -o json".split()
    text, memory = watch(args.llama_bench, "-m", args.gguf, *options)
    return [*(each["avg_ts"] for each in json.loads(text)), memory]


def log_likelihood(model: armrun.LanguageModel, tokens: list[int]) -> float:
    """The mean over the tokens after the first quarter, which is read as a prompt."""
    decoder, first, logs = model._decoder, max(len(tokens) // 4, 1), []
    decoder.read(tokens[:first])
    for position, token in enumerate(tokens[first:], first):
        logs.append(decoder.logits[token] - np.logaddexp.reduce(decoder.logits.astype(float)))
        decoder.step(token, position)
    return float(np.mean(logs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path, help="a .litertlm bundle")
    parser.add_argument("--litert-lm", help="LiteRT-LM's command")
    parser.add_argument("--llama-bench", help="llama.cpp's command")
    parser.add_argument("--gguf", help="the same model for llama.cpp")
    parser.add_argument("--text", type=Path, default=Path(__file__).parents[1] / "README.md")
    counts = {"threads": 1, "prefill": 128, "decode": 128, "rounds": 3, "tokens": 400}
    for name, count in counts.items():
        parser.add_argument(f"--{name}", type=int, default=count)
    parser.add_argument("--turn", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if bool(args.llama_bench) != bool(args.gguf):
        parser.error("--llama-bench and --gguf go together")
    if args.turn:
        return own_turn(args)

    layout = layout_of(formats.read_model(args.model))
    sizes = args.model.stat().st_size / 2**20, layout.cache_bytes / 2**20
    print("The file takes {:.0f} MiB, and the KV cache {:.0f} MiB".format(*sizes))
    entrants = {"armrun": ours, "LiteRT-LM": args.litert_lm and litert_lm}
    entrants["llama.cpp"] = args.llama_bench and llama_cpp
    runs = {name: run for name, run in entrants.items() if run}
    if args.rounds:
        rounds = [[run(args) for run in runs.values()] for _ in range(args.rounds)]
        medians = np.median(rounds, axis=0)
        print(f"{'tokens/s':10} {'prefill':>9} {'decode':>9} {'MiB':>6}  armrun's speed-up")
        for name, (prefill, decode, memory) in zip(runs, medians):
            ratios = f"{medians[0][0] / prefill:.2f}x and {medians[0][1] / decode:.2f}x"
            print(f"{name:10} {prefill:9.1f} {decode:9.1f} {memory:6.0f}  {ratios}", flush=True)
    for backend in ("cpu,ref", "litert") if args.tokens else ():
        model = armrun.LanguageModel(args.model, backend, threads=args.threads)
        tokens = model._tokenizer.encode(args.text.read_text("utf-8"), is_whole=True)
        tokens = tokens[: min(args.tokens, model.cache_length)]
        mean = log_likelihood(model, tokens)
        print(f"mean log-likelihood on {backend}, in a text of {len(tokens)} tokens: {mean:.4f}")


if __name__ == "__main__":
    main()
