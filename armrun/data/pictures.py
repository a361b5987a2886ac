"""Pictures as input tensors, and output tensors as pictures."""

import importlib
import math
import re
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from armrun.data.files import replace
from armrun.data.shapes import Layout, Window, layout_of
from armrun.data.values import Target, real_range, store, to_real
from armrun.errors import Error, require
from armrun.graph import Array, Tensor
from armrun.limits import MAX_PIXELS, check_shape

MODES = {1: "L", 3: "RGB", 4: "RGBA"}
FITS = {"stretch": "resized", "crop": "cropped and resized", "letterbox": "letterboxed"}
LETTERBOX_GREY = 114  # what YOLO is trained with
HEIC_BRANDS = (b"heic", b"heix", b"hevc", b"hevx", b"heim", b"heis", b"mif1", b"msf1")
Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow checks each frame's size before it decodes


@dataclass(frozen=True)
class Normalization:
    """real = (pixel - mean) / deviation, for pixels from 0 to 255; one pair, or one a channel."""

    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    source: str = field(default=" from the metadata", compare=False)  # if the model decides it

    @staticmethod
    def spanning(low: float, high: float) -> "Normalization":
        deviation = 255 / (high - low)
        return Normalization((-low * deviation,), (deviation,))

    @staticmethod
    def parse(text: str) -> "Normalization":
        if text.lower() in NAMED:
            return NAMED[text.lower()]
        try:
            if ".." in text:
                result = Normalization.spanning(*map(float, text.split("..")))
            else:
                mean, spread = re.split("/" if "/" in text else ",", text)
                means, spreads = (tuple(map(float, x.split(","))) for x in (mean, spread))
                result = Normalization(means, spreads)
            if all(result.deviation) and math.isfinite(sum(result.mean + result.deviation)):
                return result
        except (ValueError, TypeError, ZeroDivisionError):
            pass
        pairs = "MEAN/DEVIATION such as 127.5/127.5 or 124,116,104/58,57,57"
        forms = f"imagenet, none, a range such as -1..1, or {pairs}"
        raise Error(f"--normalize {text!r} is not {forms}")

    def __str__(self) -> str:
        if self == IMAGENET:
            return "ImageNet's mean and deviation"
        if len(self.mean) == len(self.deviation) == 1:
            low, high = ((pixel - self.mean[0]) / self.deviation[0] + 0.0 for pixel in (0, 255))
            return f"the range {low:.3g}..{high:.3g}"
        mean, deviation = (",".join(f"{x:g}" for x in part) for part in (self.mean, self.deviation))
        return f"mean {mean} and deviation {deviation}"


IMAGENET = Normalization((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
NAMED = {"imagenet": IMAGENET, "none": Normalization.spanning(0, 255)}


def assume_normalization(tensor: Tensor, layout: Layout) -> Normalization:
    if tensor.is_quantized:
        # Calibration leaves the range of the model's real inputs in the scale. Under ImageNet's
        # normalisation that is -2.12..2.64, or -2.64..2.64 where it is made symmetric.
        low, high = real_range(tensor)
        if layout.channels == 3 and -2.7 < low < -2 and 2.5 < high < 2.7:
            return IMAGENET
        return Normalization.spanning(0 if high > 200 else low, high)
    if tensor.dtype.kind != "f":
        return Normalization.spanning(-128, 127) if tensor.dtype == np.int8 else NAMED["none"]
    if layout.channels != 3:
        return Normalization.spanning(0, 1)
    return IMAGENET if layout.channels_first else Normalization.spanning(-1, 1)


def open_picture(path: Path) -> tuple[Image.Image, list[str]]:
    """The picture as a viewer shows it, and what was assumed.

    It is upright, and in a mode of MODES or, past 8 bits, "F".
    """
    _load_plugin(path)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            with Image.open(path) as file:
                picture = ImageOps.exif_transpose(file)
                # A camera's JPEG has previews and depth maps as further frames.
                has_more = getattr(file, "is_animated", False) and file.format != "MPO"
                is_pgm = file.format == "PPM" and file.mode == "I"  # Pillow widens its 16 bits
    except UnidentifiedImageError:
        suffix = path.suffix.lower()
        is_known = suffix in (".heic", ".heif", ".avif", ".jxl")
        require(not is_known, f"this {suffix} picture is damaged, or needs a Pillow plug-in")
        advice = "other inputs go by their suffix: .npy, .npz, .wav, .txt or .raw"
        raise Error(f"it is not a picture; {advice}") from None
    except (Image.DecompressionBombWarning, Image.DecompressionBombError):
        raise Error(f"it is past the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except Exception as error:  # each of Pillow's decoders has exceptions of its own
        raise Error(f"cannot read the picture: {error}") from None
    notes = ["cut to its first frame"] if has_more else []
    if picture.mode[0] in "IF":
        values = np.asarray(picture, np.float32)
        white = _white_of(values, "I;16" if is_pgm else picture.mode)
        return Image.fromarray(values * (255 / white)), [*notes, f"read with {white} as white"]
    if picture.mode in ("RGBA", "LA", "PA") or "transparency" in picture.info:
        return picture.convert("RGBA"), notes
    return picture if picture.mode in ("L", "RGB") else picture.convert("RGB"), notes


def _load_plugin(path: Path) -> None:
    if not path.is_file():  # a pipe can be read only once
        return
    with path.open("rb") as file:
        start = file.read(12)
    if start[4:8] == b"ftyp" and start[8:] in HEIC_BRANDS:
        try:
            importlib.import_module("pillow_heif").register_heif_opener()
        except ImportError:
            advice = "run `pip install pillow-heif`, or save it as JPEG"
            raise Error(f"it is a HEIC picture, which needs a plug-in: {advice}") from None


def _white_of(values: Array, mode: str) -> int:
    """Float and 32-bit pictures state no range, so they get the least usual one that fits."""
    least, most = values.min(), values.max()
    if not 0 <= least <= most <= 65535:
        raise Error(f"its pixels run from {least:g} to {most:g}; scale them and give a .npy file")
    whites = {"F": (1, 255, 65535), "I": (255, 65535)}.get(mode, (65535,))
    return next(white for white in whites if most <= white)


def read_picture(
    path: Path,
    target: Target,
    given: Normalization | None,
    stated: Normalization | None,
    fit: str = "stretch",
    usual_size: tuple[int, int] = (0, 0),
) -> tuple[Array, list[str], Window]:
    """The input array, what was done to make it, and where it lies.

    `stated` and `usual_size`, for an input of any size, are from the model's metadata.
    """
    picture, notes = open_picture(path)
    tensor, layout = target.tensor, layout_of(target.shape)
    if layout is None or tensor.dtype.kind not in "iuf":
        raise Error(f"it is a picture, but {target}, which is not one picture")
    width = usual_size[0] or picture.width if layout.width < 0 else layout.width
    height = usual_size[1] or picture.height if layout.height < 0 else layout.height
    require(width and height, f"it is a picture, but {target}, which is empty")
    check_shape((height, width, layout.channels), tensor.dtype.itemsize)
    if picture.size != (width, height):
        notes.append(f"{FITS[fit]} from {picture.width}x{picture.height} to {width}x{height}")
    picture, margins, window = _fitted(picture, np.array((width, height)), fit)
    pixels, changes = _pixels(picture, layout.channels)
    notes += changes
    if margins.any():
        pixels = np.pad(pixels, [*margins[::-1], (0, 0)], constant_values=LETTERBOX_GREY)

    normalization = given or stated or assume_normalization(tensor, layout)
    counts = {len(normalization.mean), len(normalization.deviation)}
    require(counts <= {1, layout.channels}, f"{normalization} does not fit: {target}")
    source = "" if given else stated.source if stated else " (assumed; see --normalize)"
    notes.append(f"scaled to {normalization}{source}")
    stored, changes = _stored(pixels, tensor, normalization)
    if layout.channels_first:
        stored = np.ascontiguousarray(stored.transpose(2, 0, 1))
    is_bare = len(target.shape) < 4 and target.shape[-2:] == (layout.height, layout.width)
    sizes = (height, width) if is_bare and not layout.channels_first else stored.shape
    shape = (1,) * (len(target.shape) - len(sizes)) + sizes
    return stored.reshape(shape), notes + changes, window


def _stored(pixels: Array, tensor: Tensor, by: Normalization) -> tuple[Array, list[str]]:
    """Bytes go through a table, unless a notice must count those that are clipped."""
    table, notes = store(tensor, (np.arange(256)[:, None] - np.array(by.mean)) / by.deviation)
    if pixels.dtype != np.uint8 or any("clipped" in note for note in notes):
        return store(tensor, (pixels - np.array(by.mean)) / by.deviation)
    starts = np.arange(table.shape[1], dtype=np.int16) * 256
    return table.T.take(pixels + np.tile(starts, (pixels.shape[1], 1))), notes


def _fitted(picture: Image.Image, size: Array, fit: str) -> tuple[Image.Image, Array, Window]:
    """Also gives the margins that it still lacks, before and after, along x and y."""
    ratios = size / picture.size
    shares = ratios.max() / ratios if fit == "crop" else np.ones(2)  # of the input, that it spans
    inner = np.rint(ratios.min() * np.array(picture.size)).clip(1) if fit == "letterbox" else size
    before, cut = (size - inner) // 2, (1 - 1 / shares) / 2
    box: Any = tuple((np.stack([cut, 1 - cut]) * picture.size).flat)
    window = Window(tuple(cut - before / inner), tuple(size / inner / shares), picture.size)
    picture = picture.resize(inner.astype(int).tolist(), Image.Resampling.BILINEAR, box)
    return picture, np.stack([before, size - inner - before], 1).astype(int), window


def _pixels(picture: Image.Image, channels: int) -> tuple[Array, list[str]]:
    notes: list[str] = []
    if picture.mode == "F" and channels < 4:
        return np.repeat(np.asarray(picture)[..., None], channels, axis=2), notes
    if picture.mode == "RGBA" and channels < 4:
        notes.append("laid on white")
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
    if channels == 1 and picture.mode != "L":
        notes.append("made grey")
    return np.atleast_3d(np.asarray(picture.convert(MODES[channels]))), notes


def to_picture(tensor: Tensor, array: Array) -> tuple[Image.Image, str]:
    """An output as a picture, and how its values were mapped to pixels."""
    layout = layout_of(array.shape)
    if layout is None or not array.size or array.dtype.kind not in "biuf":
        raise Error(f"output {tensor.name!r} is {list(array.shape)}, which is not a picture")
    real = np.nan_to_num(layout.pixels(to_real(tensor, array)).astype(np.float32))
    least, most = float(real.min()), float(real.max())
    is_bytes = array.dtype == np.uint8 and not tensor.is_quantized
    ranges = [(0.0, 255.0)] if is_bytes else [(0.0, 1.0), (-1.0, 1.0), (0.0, 255.0)]
    fitting = ((low, high) for low, high in ranges if low - 0.01 <= least and most <= high * 1.01)
    low, high = next(fitting, (least, max(most, least + 1)))
    pixels = np.rint((real - low) * (255 / (high - low))).clip(0, 255).astype(np.uint8)
    picture = Image.fromarray(pixels[..., 0] if layout.channels == 1 else pixels)
    return picture, f"{low:.3g} is black and {high:.3g} is white"


def picture_format(path: Path) -> str | None:
    """Pillow's name for the format that it writes under this suffix."""
    name = Image.registered_extensions().get(path.suffix.lower())
    return name if name in Image.SAVE else None


def write_picture(path: Path, picture: Image.Image) -> None:
    with replace(path) as file:
        picture.save(file, picture_format(path))
