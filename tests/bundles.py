"""A language model that recites a text, and .litertlm bundles around it."""

import struct
import zlib

import numpy as np
from litert_lm_builder.runtime.proto.llm_metadata_pb2 import LlmMetadata
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from armrun.formats import flat, tflite
from armrun.graph import Graph, Layer, Model, Signature, Tensor
from armrun.ops import OPERATORS

ANSWER, END, SIZE = "aé€😀.b", 256, 257  # no byte comes twice
TEMPLATE = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}>"


def tokenizer():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    made = Tokenizer(models.BPE({each: at for at, each in enumerate(alphabet)}, []))
    made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.decoder = decoders.ByteLevel()
    made.add_special_tokens(["</s>"])
    return made


def reciter(mask=np.float32, extra=None, length=64, best=9.0):
    """Each token of ANSWER leads to the next, the last to END, and any other to the first."""
    ids = [*tokenizer().encode(ANSWER).ids, END]
    following = np.full(SIZE, ids[0])
    following[ids[:-1]] = ids[1:]
    table = np.zeros((SIZE, SIZE), np.float32)
    table[np.arange(SIZE), following] = best
    model = Model("reciter", [])
    for name, count in (("prefill_4", 4), ("prefill_16", 16), ("decode", 1)):
        shapes = {"tokens": ((1, count), np.int32), "input_pos": ((count,), np.int32)}
        shapes |= {"mask": ((1, 1, count, length), mask)}
        shapes |= {"kv_cache_k_0": ((1, 1, length, 2), np.float32)}
        shapes |= {extra: ((1,), np.float32)} if extra else {}
        inputs = {key: Tensor(key, shape, np.dtype(kind)) for key, (shape, kind) in shapes.items()}
        rows = Tensor("table", table.shape, table.dtype, data=table)
        logits = Tensor("logits", (1, count, SIZE), table.dtype)
        cache = Tensor("cache", (1, 1, length, 2), table.dtype)
        layers = [
            Layer("logits", OPERATORS["GATHER"](), [rows, inputs["tokens"]], [logits]),
            Layer("cache", OPERATORS["ABS"](), [inputs["kv_cache_k_0"]], [cache]),
        ]
        model.graphs.append(graph := Graph(name, [*inputs.values()], [logits, cache], layers))
        model.signatures[name] = Signature(graph, inputs, {"logits": logits, "kv_cache_k_0": cache})
    return tflite.write(model)


def bundle(path, model=None, words=None, **stated):
    usual = {"jinja_prompt_template": TEMPLATE, "stop_tokens": [{"token_ids": {"ids": [END]}}]}
    text = tokenizer().to_str().encode()
    sections = {5: LlmMetadata(**usual | stated).SerializeToString()}
    sections |= {4: words} if words else {6: struct.pack("<Q", len(text)) + zlib.compress(text)}
    body, listed = b"", []
    for kind, content in (sections | {3: model or reciter()}).items():
        body += bytes(-len(body) % 1024)
        start = 1024 + len(body)
        listed.append({1: np.uint64(start), 2: np.uint64(start + len(content)), 3: np.uint8(kind)})
        body += content
    header = flat.build({1: {0: listed}}, None)
    front = b"LITERTLM" + struct.pack("<4IQ", 1, 7, 0, 0, 32 + len(header)) + header
    path.write_bytes(front.ljust(1024, b"\0") + body)
    return path
