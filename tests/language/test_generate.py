"""`LanguageModel`, on tiny models whose answers LiteRT works out one token at a time."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import armrun
from armrun import formats

BUNDLE, PLAIN = "language/tiny_hf_llama_q8.litertlm", "language/tiny_llama_f32_ekv32.tflite"


@pytest.fixture(scope="module")
def models(shared):
    return {name: armrun.LanguageModel(shared / name, threads=1) for name in (BUNDLE, PLAIN)}


def logits_by_litert(path, tokens):
    content = bytes(formats.read_model(path).content)
    decode = Interpreter(model_content=content).get_signature_runner("decode")
    details = decode.get_input_details()
    feed = {name: np.zeros(each["shape"], each["dtype"]) for name, each in details.items()}
    for position, token in enumerate(tokens):
        feed["tokens"][:], feed["input_pos"][:] = token, position
        if "mask" in feed:
            feed["mask"][:] = np.where(np.arange(32) > position, -1e9, 0)
        results = decode(**feed)
        yield results.pop("logits").ravel()
        feed |= results


@pytest.mark.parametrize("name", [BUNDLE, PLAIN])
@pytest.mark.parametrize("length", [32, 1, 2, 3, 9, 10, 11, 29, 5])  # each on a stale cache
def test_a_prompt_in_parts_gives_the_logits_of_single_steps(shared, models, name, length):
    model, prompt = models[name], np.random.default_rng(length).integers(2, 250, length).tolist()
    answer = model.generate(prompt, max_tokens=min(4, 33 - length), stop=())
    tokens, got = zip(*((token, model._decoder.logits.copy()) for token in answer))
    want = np.array([*logits_by_litert(shared / name, [*prompt, *tokens[:-1]])][length - 1 :])
    # Dynamic quantization turns a last bit's difference into a step of 8 bits.
    assert np.std(got - want) < (1e-4 if name == PLAIN else 0.05) * want.std()
    assert list(tokens) == np.argmax(got, 1).tolist()


def test_a_compiled_bundle_answers_alike(shared, models, tmp_path):
    armrun.load(shared / BUNDLE, threads=1).save(tmp_path / "tiny.armrun")
    compiled = armrun.LanguageModel(tmp_path / "tiny.armrun")
    want = list(models[BUNDLE].generate("hi", max_tokens=9, temperature=1, seed=1))
    assert want and list(compiled.generate("hi", max_tokens=9, temperature=1, seed=1)) == want
