"""Users' files become the right arrays, or are refused with the cause."""

import io
import zipfile

import numpy as np
import pytest
import soundfile
from PIL import Image

from armrun import Error
from armrun.data import arrays, files
from armrun.data.arrays import Archive
from armrun.data.labels import fit_labels, read_label_lines
from armrun.data.pictures import Normalization, read_picture, to_picture
from armrun.data.random import random_inputs
from armrun.data.sound import read_sound
from armrun.data.values import Target
from armrun.graph import Quantization, Tensor
from armrun.tools.validate.cases import Sketch, const, f32, i32

COLOUR = (200, 100, 50)


def target(shape, dtype="float32", scale=None, zero=0):
    quantization = Quantization.of(scale, zero) if scale else None
    return Target(Tensor("x", tuple(map(abs, shape)), np.dtype(dtype), quantization), shape)


def picture_as(path, picture, wanted, normalize=None, **options):
    picture.save(path, **options)
    return read_picture(path, wanted, normalize and Normalization.parse(normalize), None)[:2]


@pytest.mark.parametrize(
    ("picture", "name", "pixel"),
    [
        (Image.new("RGB", (9, 7), COLOUR), "a.bmp", COLOUR),
        (Image.new("RGB", (9, 7), COLOUR).quantize(2), "a.gif", COLOUR),
        (Image.new("RGB", (9, 7), COLOUR).convert("CMYK"), "a.tiff", COLOUR),
        (Image.new("L", (9, 7), 90), "a.png", (90, 90, 90)),
        (Image.new("1", (9, 7), 1), "a.png", (255, 255, 255)),
        (Image.new("RGBA", (9, 7), (*COLOUR, 0)), "a.png", (255, 255, 255)),
        (Image.new("LA", (9, 7), (90, 255)), "a.png", (90, 90, 90)),
        (Image.new("I;16", (9, 7), 90 * 257), "a.png", (90, 90, 90)),
        (Image.new("I;16", (9, 7), 90 * 257), "a.pgm", (90, 90, 90)),
        (Image.new("I;16", (9, 7), 200), "a.pgm", (1, 1, 1)),
        (Image.new("I", (9, 7), 90), "a.tiff", (90, 90, 90)),
        (Image.new("F", (9, 7), 0.2), "a.tiff", (51, 51, 51)),
        (Image.new("F", (9, 7), 90 * 257), "a.tiff", (90, 90, 90)),
    ],
)
def test_every_kind_of_picture_gives_its_colour(tmp_path, picture, name, pixel):
    array, _ = picture_as(tmp_path / name, picture, target((1, 5, 6, 3), "uint8"))
    assert array.shape == (1, 5, 6, 3)
    assert (array == pixel).all()


@pytest.mark.parametrize("value", [np.nan, -3, 1e6])
def test_a_picture_with_no_usual_range_is_refused(tmp_path, value):
    with pytest.raises(Error, match="its pixels run from"):
        picture_as(tmp_path / "a.tiff", Image.new("F", (5, 5), value), target((5, 5)))


def test_frames_that_are_left_out_are_said(tmp_path):
    first, second = (Image.new("L", (5, 5), grey) for grey in (10, 200))
    options = {"save_all": True, "append_images": [second]}
    array, notes = picture_as(tmp_path / "a.gif", first, target((5, 5), "uint8"), **options)
    assert (array == 10).all() and "cut to its first frame" in notes


def test_clipping_is_said(tmp_path):
    wanted, white = target((5, 5), "uint8", 1 / 128, 128), Image.new("L", (5, 5), 255)
    assert "clipped" not in picture_as(tmp_path / "a.png", white, wanted, "-1..1")[1][-1]
    notes = picture_as(tmp_path / "a.png", white, wanted, "none")[1]
    assert notes[-1] == "25 of 25 values clipped to -1..0.9922"
    array, notes = arrays.checked(np.array([1.0, 900.0]), target((2,), "int8", 0.5), True)
    assert array.tolist() == [2, 127] and notes[-1] == "1 of 2 values clipped to -64..63.5"


def test_a_picture_is_turned_upright(tmp_path):
    picture, exif = Image.fromarray(np.array([[10, 20, 30], [40, 50, 60]], np.uint8)), Image.Exif()
    exif[0x0112] = 6
    array, _ = picture_as(tmp_path / "a.png", picture, target((1, -1, -1, 1), "uint8"), exif=exif)
    assert array[0, :, :, 0].tolist() == [[40, 10], [50, 20], [60, 30]]


@pytest.mark.parametrize(
    ("wanted", "normalize", "pixel", "said"),
    [
        (target((1, 5, 5, 3)), None, (0.5686, -0.2157, -0.6078), "-1..1 (assumed"),
        (target((1, 5, 5, 3)), "0..1", (0.7843, 0.3922, 0.1961), "0..1"),
        (target((1, 5, 5, 3)), "100,50", (2, 0, -1), "-2..3.1"),
        (target((1, 5, 5, 3)), "0,0,50/100,50,1", (2, 2, 0), "mean 0,0,50"),
        (target((1, 3, 5, 5)), None, (1.3070, -0.2850, -0.9330), "ImageNet"),
        (target((1, 3, 5, 5), "int8", 0.0186, -14), None, (56, -29, -64), "ImageNet"),
        (target((1, 5, 5, 3), "int8", 1 / 255, -128), None, (72, -28, -78), "0..1"),
        (target((1, 5, 5, 3), "uint8", 1 / 128, 128), None, COLOUR, "zero 128"),
        (target((1, 5, 5)), None, (124 / 255,), "made grey"),
        (target((5, 6), "uint8"), None, (124,), "resized from 9x7 to 6x5"),
    ],
)
def test_pixels_are_scaled_as_is_said(tmp_path, wanted, normalize, pixel, said):
    picture = Image.new("RGB", (9, 7), COLOUR)
    array, notes = picture_as(tmp_path / "a.png", picture, wanted, normalize)
    assert (array.shape, array.dtype) == (wanted.shape, wanted.tensor.dtype)
    values = array[0, :, 0, 0] if wanted.shape[1] == 3 else array.ravel()[: len(pixel)]
    np.testing.assert_allclose(values, pixel, atol=1e-4)
    assert said in ", ".join(notes)


@pytest.mark.parametrize("text", ["1..1", "1/0", "a/b", "1,2,3", "nan/1", "0..1..2", "5"])
def test_a_bad_normalisation_is_refused(text):
    with pytest.raises(Error, match="MEAN/DEVIATION"):
        Normalization.parse(text)


def test_a_cut_picture_is_refused(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    Image.fromarray(noise).save(tmp_path / "a.jpg")
    (tmp_path / "a.jpg").write_bytes((tmp_path / "a.jpg").read_bytes()[:1500])
    with pytest.raises(Error, match="truncated"):
        read_picture(tmp_path / "a.jpg", target((1, 8, 8, 3)), None, None)


def test_an_output_becomes_a_picture_by_its_range():
    array = np.full((1, 3, 6, 5), -1, np.float32)
    array[0, 0] = 1
    picture, mapping = to_picture(target(array.shape).tensor, array)
    assert (picture.size, picture.getpixel((0, 0))) == ((5, 6), (255, 0, 0))
    assert mapping == "-1 is black and 1 is white"


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
def test_sound_is_mixed_down_and_resampled(tmp_path, subtype):
    def tone(rate, hertz):
        return np.sin(2 * np.pi * hertz * np.arange(rate) / rate)

    # The right channel is above what 16 kHz can hold, and must not fold down.
    channels = np.stack([0.8 * tone(44100, 440), 0.8 * tone(44100, 12000)], axis=1)
    soundfile.write(tmp_path / "a.wav", channels, 44100, subtype)
    array, notes = read_sound(tmp_path / "a.wav", target((1, 8000)), 16000)
    np.testing.assert_allclose(array[0, 200:], 0.4 * tone(16000, 440)[200:8000], atol=2e-3)
    assert notes[-1] == "cut to the first 8000 of 16000 samples"


def test_sound_that_is_not_what_it_seems(tmp_path):
    path = tmp_path / "a.wav"
    soundfile.write(path, np.array([0.0, -9000.0]), 8000, "FLOAT")
    assert "up to 9000" in read_sound(path, target((2,)), None)[1][0]
    with pytest.raises(Error, match="not a waveform"):
        read_sound(path, target((1, 1960), "int8", 0.1, -128), None)
    soundfile.write(path, np.array([0.0, np.nan]), 8000, "FLOAT")
    with pytest.raises(Error, match="not finite"):
        read_sound(path, target((2,)), None)


def test_short_sound_is_padded_and_other_inputs_refuse_it(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.array([100, -200], np.int16), 8000)
    array, notes = read_sound(tmp_path / "a.wav", target((4,), "int16"), None)
    assert array.tolist() == [100, -200, 0, 0]
    assert "padded" in notes[-1]
    assert read_sound(tmp_path / "a.wav", target((-1, -1)), None)[0].shape == (1, 2)
    with pytest.raises(Error, match="not a waveform"):
        read_sound(tmp_path / "a.wav", target((1, 49, 10)), None)


@pytest.mark.parametrize(
    "text",
    [
        "1 -2.5 3e2 4",
        "\ufeff1,-2.5\r\n300,4\r\n\r\n",
        "1:-2.5:300:4",
        "1;\N{MINUS SIGN}2.5;\n;\n300;4",
        "dense_1/BiasAdd:0: 1.000000 -2.500000 300.000000 4.000000 ",
        'a\tb\n"1"\t"-2.5"\n300\t4',
        "# saved by NumPy 2\n[[1 -2.5]\n [300 4]]",
    ],
)
def test_text_tensors_as_people_write_them(tmp_path, text):
    (tmp_path / "a.txt").write_bytes(text.encode())
    array = arrays.read_numbers(tmp_path / "a.txt", target((2, 2)), False)
    assert array.tolist() == [[1, -2.5], [300, 4]]


@pytest.mark.parametrize(
    ("content", "dtype", "message"),
    [
        (b"1 2 3", "float32", "it has 3 numbers, but input 'x' takes float32"),
        (b"1,5;2,5;3,5;4,5", "float32", "a comma parts two numbers"),
        (b"1 2\n3 four", "float32", "line 2: 'four' is not a number"),
        (b"1 2 3 1e39", "float32", "too large"),
        (b"1 2 3 200", "int8", "200 is not a whole number from -128 to 127"),
        (b"1 2 3 0.5", "int32", "0.5 is not a whole number"),
        (b"1 2 3 nan", "int32", "nan is not a whole number"),
        ("1 2 3 4".encode("utf-16"), "float32", "save it as UTF-8"),
        (b"1 " * 50_000, "float32", "the limit"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_text_tensors_are_refused(tmp_path, content, dtype, message):
    (tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(Error, match=message):
        arrays.read_numbers(tmp_path / "a.txt", target((2, 2), dtype), False)


@pytest.mark.parametrize("chroma", [[(2, 3, 2)], [(2, 3), (2, 3)]], ids=["nv12", "iyuv"])
def test_a_frame_with_padded_rows_gives_its_planes(tmp_path, chroma):
    random = np.random.default_rng(0)
    planes = [random.integers(0, 256, shape, np.uint8) for shape in [(4, 6), *chroma]]
    rows = [plane.reshape(len(plane), -1) for plane in planes]
    padded = [np.pad(each, [(0, 0), (0, each.shape[1] // 3)]) for each in rows]
    (tmp_path / "a.yuv").write_bytes(b"".join(each.tobytes() for each in padded))
    targets = [target(plane.shape, "uint8") for plane in planes]
    read = arrays.read_raw(tmp_path / "a.yuv", targets, 8)
    assert [each.tolist() for each in read] == [plane.tolist() for plane in planes]
    with pytest.raises(Error, match=r"it has 48 bytes.*36 bytes.*--stride"):
        arrays.read_raw(tmp_path / "a.yuv", targets, None)
    with pytest.raises(Error, match="less than a row"):
        arrays.read_raw(tmp_path / "a.yuv", targets, 5)


def test_damaged_and_pickled_arrays_are_refused(tmp_path):
    whole = io.BytesIO()
    np.save(whole, np.zeros(100))
    np.save(tmp_path / "pickled.npy", np.array([{}], object))
    for content in b"", b"hello", whole.getvalue()[:-8], (tmp_path / "pickled.npy").read_bytes():
        (tmp_path / "a.npy").write_bytes(content)
        with pytest.raises(Error, match=r"not a whole \.npy file"):
            arrays.read_npy(tmp_path / "a.npy")
        with pytest.raises(Error, match=r"not a whole \.npz file"):
            Archive(tmp_path / "a.npy").pick([["x"]])


def test_saved_outputs_keep_their_names_unless_those_are_harmful(tmp_path):
    names = ["dense/out:0", "file", "../../up", "file", "a_5", "/a"]
    tensors = [Tensor(name, (), np.dtype(int)) for name in names]
    arrays.write_arrays(tmp_path / "a.npz", tensors, list(np.arange(6)))
    keys = ["dense/out:0.npy", "file.npy", "up_2.npy", "file_3.npy", "a_5.npy", "a_5_.npy"]
    assert zipfile.ZipFile(tmp_path / "a.npz").namelist() == keys


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), files.replace(tmp_path / "a") as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "cat\ndog\nsea lion"),
        ("a.txt", "\ufeffcat\r\ndog \r\nsea\xa0lion\r\n\r\n\r\n"),
        ("a.txt", "\ncat\n\ndog\n\nsea lion\n"),
        ("a.txt", "background\ncat\ndog\nsea lion\n"),
        ("a.txt", "???\ncat\ndog\nsea lion\n"),
        ("a.txt", "Label\ncat\ndog\nsea lion\n"),
        ("a.txt", "cat\ndog\nsea lion\n\nand 255 is to be ignored\n"),
        ("a.txt", "0  cat\n2  sea lion\n1  dog\n"),
        ("a.txt", "My pets\n1. cat\n2. dog\n3. sea lion\n"),
        ("a.txt", "0:background\n1:cat\n2:dog\n3:sea lion\n"),
        ("a.csv", '"0";"cat";\n;;\n"1";"dog";\n"2";"sea lion";\n'),
        ("a.csv", "index,mid,display_name\n0,/m/a,cat\n1,/m/b,dog\n2,/m/c,sea lion\n"),
        ("a.csv", 'id,name\n0,cat\n1,dog\n2,"sea\nlion"\n'),
        ("a.tsv", "Pets\nName\tID\ncat\t0\ndog\t1\nsea lion\t2\n"),
        ("a.json", '["cat", "dog", "sea lion"]'),
        ("a.json", '{"0": ["n1", "cat"], "1": ["n2", "dog"], "2": ["n3", "sea lion"]}'),
    ],
)
def test_label_files_as_people_save_them(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert fit_labels(read_label_lines(tmp_path / name), 3)[0] == {
        0: "cat",
        1: "dog",
        2: "sea lion",
    }


@pytest.mark.parametrize(
    "names", [["0", "1", "2"], ["20 km/h", "30 km/h", "stop"], ["a", "", "b"], ["#", ",", "name"]]
)
def test_odd_labels_stay_as_they_are(names):
    assert list(fit_labels(names, 3)[0].values()) == names


def test_a_missing_background_is_added_and_said():
    labels, note = fit_labels(["cat", "dog"], 3)
    assert labels == {0: "background", 1: "cat", 2: "dog"}
    assert "2 labels for 3 classes" in note


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["a", "b", "c", "d", "e"], "it has 5 labels, but the model has 3 classes"),
        (["Pets", "a", "b", "c"], "if 'Pets' is a title"),
        (["0 a", "1 b", "1 c"], "line 3: index 1 is there twice"),
        (["0 a", "b", "2 c"], "line 2: 'b' has no index"),
        (["", " "], "no labels"),
    ],
)
def test_labels_that_do_not_fit_are_refused(lines, message):
    with pytest.raises(Error, match=message):
        fit_labels(lines, 3)


@pytest.mark.parametrize("ids", [i32(500), f32(500)])
def test_random_ids_fill_their_table_and_no_more(ids):
    sketch = Sketch(np.random.default_rng(0))
    ids = sketch.layer("RESHAPE", sketch.layer("CAST", ids, out=i32()), [50, 10])
    sketch.layer("GATHER", const(f32(2, 7)), ids, axis=1)
    (array,) = random_inputs(sketch.graph, 1)
    assert np.unique(array).tolist() == list(range(7))
    assert (array == random_inputs(sketch.graph, 1)[0]).all()
    assert (array != random_inputs(sketch.graph, 2)[0]).any()
