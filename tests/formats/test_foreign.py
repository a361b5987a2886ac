"""Files of other kinds are named for what they are, with the way to a model that runs."""

import io
import zipfile

import pytest

import armrun


def archive(*names):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as file:
        for name in names:
            file.writestr(name, "x")
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<" + bytes(7) + b'{"__metadata__":', "safetensors.*litert-torch"),
        (b"GGUF\3\0\0\0", "GGUF.*litert-torch"),
        (b"\x89HDF\r\n\x1a\n", "Keras.*from_keras_model"),
        (archive("config.json", "model.weights.h5"), "Keras.*from_keras_model"),
        (archive("net/data.pkl", "net/data/0"), "PyTorch.*litert-torch"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF", "PyTorch.*litert-torch"),
        (b"\x08\x08\x12\x07pytorch", "ONNX.*must end in .onnx"),
        (b"\0\0" + archive("a.tflite", "notes", "b.tflite"), "task.*give a.tflite, b.tflite$"),
        (archive("TF_LITE_PREFILL_DECODE", "METADATA"), "task.*give TF_LITE_PREFILL_DECODE$"),
        (b"\n\x0e\n\x05<unk>\x15", "SentencePiece"),
        (archive("w.npy"), "NumPy.*weights"),
        (archive("a.tflite")[:40], "zip archive that is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_goes_by_its_content(content, message, tmp_path):
    (tmp_path / "m.tflite").write_bytes(content)
    (tmp_path / "n.yaml").write_text(
        "inputs: {x: {shape: [1]}}\nlayers: [{type: model, path: m.tflite}]"
    )
    for name in ("m.tflite", "n.yaml"):
        with pytest.raises(armrun.Error, match=message):
            armrun.load(tmp_path / name)
    with pytest.raises(ValueError, match=message):
        armrun.Interpreter(model_content=content)


def test_a_file_past_the_memory_limit_is_still_named(tmp_path):
    with open(tmp_path / "big.gguf", "wb") as file:
        file.write(b"GGUF")
        file.truncate(20 << 30)
    with pytest.raises(armrun.Error, match="GGUF"):
        armrun.load(tmp_path / "big.gguf")


def test_a_folder_is_named(tmp_path):
    (tmp_path / "saved_model.pb").touch()
    with pytest.raises(armrun.Error, match="from_saved_model"):
        armrun.load(tmp_path)
