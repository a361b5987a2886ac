"""Names the files that people take for a `.tflite` model, each with the way to get one."""

import re
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from armrun.errors import Error, require

BUNDLE = b"LITERTLM"
WITH_TORCH = "convert it to .tflite with litert-torch"
KERAS = "a Keras model; convert it to .tflite with tf.lite.TFLiteConverter.from_keras_model"
PYTORCH = f"a PyTorch file; load the model in PyTorch, and {WITH_TORCH}"
SAFETENSORS = f"safetensors weights, with no graph; load their model in PyTorch, and {WITH_TORCH}"
SAVED = "a TensorFlow SavedModel; convert it with tf.lite.TFLiteConverter.from_saved_model"
ONNX = "an ONNX model; give `armrun.load` its path, which must end in .onnx"
NUMPY = "NumPy arrays, with no graph; give them as an input, or as a YAML network's `weights`"
# By how a file starts. The first that matches counts, so the loosest come last.
STARTS = {
    rb"version https://git-lfs": "a Git LFS pointer; fetch the model with `git lfs pull`",
    rb'.{4}\0{4}\{\s*["}]': SAFETENSORS,
    rb"GGUF": f"a GGUF model, for llama.cpp; get the PyTorch model behind it, and {WITH_TORCH}",
    BUNDLE: "a .litertlm bundle; give its path to `armrun.load` or `armrun.LanguageModel`",
    rb"\x89ARMRUN": "a compiled file; give `armrun.load` its path, which must end in .armrun",
    rb"\x89HDF": KERAS,
    rb"\x80\x02\x8a\x0a": PYTORCH,
    rb".{4}ET\d\d": f"an ExecuTorch program; get the PyTorch model behind it, and {WITH_TORCH}",
    rb"\x93NUMPY": NUMPY,
    rb"\x1f\x8b": "compressed with gzip; unpack it",
    rb"\n.\n.<(unk|pad)>": "a SentencePiece tokenizer; give the .tflite file that came with it",
    rb"\x08\x01\x12": SAVED,
    rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a]": ONNX,
    rb"\s*<": "a web page; download the raw file",
}
# By the name of something that a zip archive or a folder holds.
MEMBERS = {
    r"model\.weights\.h5$": KERAS,
    r"(^|/)(data\.pkl|archive_format|pytorch_model.*\.bin)$": PYTORCH,
    r"\.safetensors$": SAFETENSORS,
    r"saved_model\.pb$": SAVED,
    r"\.npy$": NUMPY,
}
SUFFIXES = {".onnx": ONNX, ".keras": KERAS, ".pt": PYTORCH, ".pth": PYTORCH, ".ckpt": PYTORCH}
SUFFIXES[".litertlm"] = "a .litertlm bundle whose start is damaged; get a new copy of it"
MOST_LISTED = 12


def check_is_tflite(file: BinaryIO, name: str = "") -> None:
    """It reads little, because another kind of model can be larger than memory.

    A file that has a name may also be a .litertlm bundle.
    """
    start = file.read(64)
    require(start, "the file is empty")
    if start[4:8] == b"TFL3" or (name and start.startswith(BUNDLE)):
        return
    kinds = (kind for mark, kind in STARTS.items() if re.match(mark, start, re.DOTALL))
    kind = _archive(file, start) or next(kinds, None) or SUFFIXES.get(Path(name).suffix.lower())
    advice = "give a .tflite or .onnx file, or a YAML network whose name ends in .yaml"
    raise Error(f"not a TFLite model: {f'it is {kind}' if kind else advice}")


def check_is_onnx(start: bytes) -> None:
    """Names what it is, if it does not start as nearly every ONNX model does."""
    kinds = (kind for mark, kind in STARTS.items() if re.match(mark, start, re.DOTALL))
    kind = "a TFLite model; rename it" if start[4:8] == b"TFL3" else next(kinds, ONNX)
    require(kind == ONNX or start[:1] == b"\x08", f"not an ONNX model: it is {kind}")


def holder_of(names: list[str]) -> str | None:
    """What an archive or a folder with these members is."""
    kinds = (kind for mark, kind in MEMBERS.items() if any(re.search(mark, n) for n in names))
    return next(kinds, None)


def _archive(file: BinaryIO, start: bytes) -> str | None:
    if not start.lstrip(b"\0").startswith(b"PK\x03\x04"):  # MediaPipe pads the start of a bundle
        return None
    import zipfile

    with suppress(zipfile.BadZipFile, NotImplementedError, ValueError):
        names = zipfile.ZipFile(file).namelist()
        models = [name for name in names if re.search(r"(?i)\.(tflite|task)$|^TF_LITE_", name)]
        if models:
            listed = ", ".join(models[:MOST_LISTED]) + ", ..." * (len(models) > MOST_LISTED)
            return f"a zip archive, such as a MediaPipe .task bundle; unzip it, and give {listed}"
        return holder_of(names) or "a zip archive; unpack it"
    return "a zip archive that is damaged or cut short; fetch it again"
