"""Templates, stops, sampling, bad input and the commands, on a model whose answer is known."""

import io
import json
import pickle
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import sentencepiece
from bundles import ANSWER, END, SIZE, bundle, reciter, tokenizer
from click.testing import CliRunner

import armrun
from armrun.backends.base import Options
from armrun.cli import main
from armrun.formats import read_model, sources
from armrun.language import tokenizer as tokenizer_module
from armrun.language.decoder import Pass
from armrun.language.sampling import Sampler
from armrun.tools.bench import layer_times


@pytest.fixture
def path(tmp_path):
    return bundle(tmp_path / "reciter.litertlm")


def call(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def fed(model, *arguments, **options):
    prompts = []
    model._decoder.read = prompts.append
    list(model.generate(*arguments, max_tokens=1, **options))
    return tokenizer().decode(prompts[0], skip_special_tokens=False)


def test_text_streams_in_whole_characters_up_to_a_stop(path):
    model = armrun.LanguageModel(path)
    assert list(model.generate("hi")) == list(ANSWER)
    assert "".join(model.generate("hi", raw=True, max_tokens=5)) == "aé"
    assert "".join(model.generate("hi", raw=True, stop=[".b", "€x"])) == "aé€😀"
    assert list(model.generate([1])) == tokenizer().encode(ANSWER).ids
    assert list(model.generate([1], stop=(), max_tokens=13))[-1] == END
    with pytest.warns(RuntimeWarning, match="cache holds 64"):
        assert len(list(model.generate([1] * 60, stop=()))) == 5
    older, _ = model.generate([1]), model.generate([1])
    with pytest.raises(armrun.Error, match="a later `generate`"):
        next(older)


def test_the_prompt_goes_through_the_template(path):
    model = armrun.LanguageModel(bundle(path, start_token={"token_str": "</s>"}))
    assert fed(model, "{{ 1 }}", system="S") == "</s>[system]S[user]{{ 1 }}>"
    assert fed(model, "hi", raw=True) == "hi"
    bundle(path, start_token={"token_str": "</s>"}, jinja_prompt_template="{{ bos_token }}x")
    assert fed(armrun.LanguageModel(path), "hi") == "</s>x"
    around = {"user": {"prefix": "<", "suffix": ">"}, "model": {"prefix": ":"}}
    bundle(path, jinja_prompt_template="", prompt_templates=around)
    assert fed(armrun.LanguageModel(path), "hi") == "<hi>:"


@pytest.mark.parametrize(
    "template, cause",
    [
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "2 s"),
        ("{{ 'a' * 10**10 }}", "512 MiB"),
        ("{{ 'a' * 10**7 }}", "more than 264192 characters"),
        ("{{ messages.__class__ }}", "reaches outside"),
        ("{% include 'other.txt' %}", "reads a file"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{% if %}", "chat template fails"),
    ],
)
def test_a_bad_template_is_refused(path, template, cause):
    with pytest.raises(armrun.Error, match=cause):
        armrun.LanguageModel(bundle(path, jinja_prompt_template=template)).generate("hi")


@pytest.mark.parametrize("kind", [np.float32, bool])
def test_every_pass_gets_its_own_tokens_and_a_causal_mask(path, kind, monkeypatch):
    model, feed, seen = armrun.LanguageModel(bundle(path, reciter(kind))), Pass.feed, {}

    def checked(self, tokens, start):
        feed(self, tokens, start)
        places, mask = self.inputs["input_pos"], self.inputs["mask"][0, 0]
        assert places.max() < 64
        assert np.array_equal(mask if kind is bool else mask == 0, np.arange(64) <= places[:, None])
        seen.update(zip(places.tolist(), self.inputs["tokens"][0].tolist()))

    monkeypatch.setattr(Pass, "feed", checked)
    for length in np.random.default_rng(0).permutation(64) + 1:
        seen.clear()
        prompt = list(range(100, 100 + length))
        list(model.generate(prompt, max_tokens=min(3, 65 - length)))
        assert [seen[at] for at in range(length)] == prompt


@pytest.mark.parametrize(
    "options, shares",
    [
        ({}, [0.5, 0.3, 0.2]),
        ({"top_k": 2}, [0.625, 0.375, 0]),
        ({"top_p": 0.7}, [0.625, 0.375, 0]),
        ({"top_p": 0.1}, [1, 0, 0]),
        ({"temperature": 0.5}, [25 / 38, 9 / 38, 4 / 38]),
    ],
)
def test_samples_follow_the_logits(options, shares):
    sampler = Sampler(**{"temperature": 1, "top_k": None, "top_p": None, "seed": 0} | options)
    counts = Counter(sampler.pick(np.log([0.2, 0.5, 0.3]), 1) for _ in range(3000))
    assert [counts[token] / 3000 for token in (1, 2, 0)] == pytest.approx(shares, abs=0.03)


def test_a_seed_repeats_an_answer(path):
    model = armrun.LanguageModel(path)
    a, b, c = ([*model.generate([1], temperature=5, seed=x, max_tokens=9)] for x in (1, 1, 2))
    assert a == b != c


@pytest.mark.parametrize(
    "prompt, options, cause",
    [
        ([1] * 65, {}, "65 tokens, and the cache holds 64"),
        ([], {}, "empty"),
        ([SIZE], {}, "ids are 0 to 256"),
        (b"hi", {}, "text or token ids"),
        ([1], {"temperature": float("nan")}, "temperature"),
        ([1], {"top_p": 0}, "top_p"),
        ([1], {"max_tokens": -1}, "max_tokens"),
        ("hi", {"raw": True, "system": "S"}, "needs a chat template"),
    ],
)
def test_bad_arguments_are_refused_at_the_call(path, prompt, options, cause):
    with pytest.raises(armrun.Error, match=cause):
        armrun.LanguageModel(path).generate(prompt, **options)


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"extra": "embeddings"}, "separate embedder"),
        ({"extra": "local_mask"}, "'local_mask' is missing or not supported"),
        ({"mask": np.int16}, "float or boolean"),
        ({"best": np.nan}, "not finite"),
    ],
)
def test_other_exports_are_refused(path, options, cause):
    with pytest.raises(armrun.Error, match=cause):
        next(armrun.LanguageModel(bundle(path, reciter(**options))).generate([1]))


def test_a_damaged_bundle_is_an_error(path):
    whole, refused = path.read_bytes(), 0
    for size in (8, 31, 100, 1100, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(armrun.Error, match="cut short"):
            armrun.LanguageModel(path)
    for at in [*range(0, 200, 3), *range(1024, 1040), *range(2048, 2100, 5)]:
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 255]) + whole[at + 1 :])
        try:
            list(armrun.LanguageModel(path).generate("hi", raw=True, max_tokens=2))
        except armrun.Error:
            refused += 1
    assert refused > 30


def test_tokenizers_that_fit_and_that_do_not(path, tmp_path, monkeypatch):
    def pieces(size):
        lines, made = [f"{n} w{n * n}" for n in range(900)], io.BytesIO()
        options = {"model_type": "bpe", "vocab_size": size, "minloglevel": 2}
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines), model_writer=made, **options
        )
        return made.getvalue()

    plain, words = tmp_path / "plain.tflite", tmp_path / "words"
    plain.write_bytes(reciter())
    words.write_text(tokenizer().to_str(), "utf-8-sig")
    assert call("generate", plain, "hi", "--tokenizer", words).stdout == ANSWER + "\n"
    assert "--tokenizer" in call("generate", plain, "hi").stderr
    for content, cause in ((pieces(300), "300 tokens"), (pieces(40), "40 tokens"), (b"{", "whole")):
        words.write_bytes(content)
        assert cause in call("generate", plain, "hi", "--tokenizer", words).stderr
    model = armrun.LanguageModel(bundle(path, words=(content := pieces(SIZE))))
    own = sentencepiece.SentencePieceProcessor(model_proto=content)
    want = own.decode(own.encode("12") + tokenizer().encode(ANSWER).ids)
    assert "12" + "".join(model.generate("12", raw=True)) == want
    monkeypatch.setattr(tokenizer_module, "find_spec", lambda _: None)
    assert "pip install 'armrun[language]'" in call("generate", path, "hi").stderr


def test_a_mapped_bundle_is_not_copied(path, monkeypatch):
    monkeypatch.setattr(sources, "MIN_MAPPED_BYTES", 0)
    model = read_model(path)
    assert np.shares_memory(
        model.graphs[0].layers[0].inputs[0].data, np.frombuffer(model.bundle.content, "B")
    )
    assert pickle.loads(pickle.dumps(armrun.load(path))).model.bundle.stops == [(END,)]


def test_a_compiled_bundle_generates_without_the_compiler(path, tmp_path):
    call("compile", path, "-o", compiled := tmp_path / "reciter.armrun")
    script = "import armrun, sys; print(*armrun.LanguageModel(sys.argv[1]).generate('hi'), sep='')"
    script += "; assert 'armrun.ops' not in sys.modules"
    done = subprocess.run([sys.executable, "-c", script, compiled], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (ANSWER + "\n", "")


def test_ctrl_c_keeps_what_was_written(path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("armrun.language.decoder.Decoder.step", interrupt)
    result = call("generate", path, "hi")
    assert (result.exit_code, result.stdout) == (130, "a\n")


def test_bench_compare_and_inspect(path, tmp_path):
    text = call("bench", path, "--prefill", 20, "--decode", 5, "--runs", 3, "--json").stdout
    prefill, decode = json.loads(text)["results"]
    assert [len(x["timing"]["rounds_ms"][0]) for x in (prefill, decode)] == [1, 5]
    assert prefill["tokens_per_s"] == pytest.approx(
        20e3 / prefill["timing"]["latency"]["median_ms"]
    )
    assert decode["profile"]["layers"][0]["bytes_moved"] < 3 * 4 * SIZE  # one row of the table
    (tmp_path / "old.json").write_text(text)
    (tmp_path / "new.json").write_text(
        text.replace("reciter", "other").replace(decode["digest"], "")
    )
    compared = json.loads(
        call("compare", tmp_path / "old.json", tmp_path / "new.json", "--json").stdout
    )
    assert [each["ratio"]["value"] for each in compared["changes"]] == [1, 1]
    assert "cache holds 64" in call("bench", path, "--prefill", 60, "--decode", 5).stderr
    assert "not a language model" in call("bench", "keyword_spotter_int8", "--decode", 5).stderr
    found = json.loads(call("inspect", path, "--json").stdout)["language"]
    assert (found["length"], found["stops"], found["has_template"]) == (64, [[END]], True)


def test_main_memory_limits_a_layer_that_streams_its_weights():
    peak = layer_times._peak(Options(threads=1), 8 << 20, "fp32")
    row = layer_times.LayerTime(
        0, "", "", [], [], "int8", time_ms=1, multiply_adds=1, bytes_moved=999
    )
    layer_times._set_limit(row, peak)
    assert row.of_limit == pytest.approx(999e3 / peak.memory_bytes_per_s)
