"""Recognises the shapes of pictures."""

from dataclasses import dataclass

from armrun.graph import Array, Shape

CHANNELS = (1, 3, 4)
LEAST_SIDE = 4  # without a channel axis, anything thinner is taken for a list of features


@dataclass(frozen=True)
class Layout:
    """Where a shape has one picture's axes."""

    height: int
    width: int
    channels: int
    channels_first: bool = False

    def pixels(self, array: Array) -> Array:
        """The array as height, width, channels."""
        if self.channels_first:
            return array.reshape(self.channels, self.height, self.width).transpose(1, 2, 0)
        return array.reshape(self.height, self.width, self.channels)


@dataclass(frozen=True)
class Window:
    """Where a model's input lies on the picture that it was made from, in fractions of that."""

    corner: tuple[float, float] = (0.0, 0.0)
    size: tuple[float, float] = (1.0, 1.0)
    picture_size: tuple[int, int] | None = None  # width and height in pixels, when upright

    def on_picture(self, places: Array) -> Array:
        """Takes x and y, along the last axis, from fractions of the input."""
        return places * self.size + self.corner


def layout_of(shape: Shape) -> Layout | None:
    """None if the shape is not that of one picture. A size of -1 is free."""
    has_batch = len(shape) > 2 and shape[0] in (1, -1)
    sizes = shape[1:] if has_batch and (len(shape) == 4 or shape[-1] not in CHANNELS) else shape
    if len(sizes) == 3 and sizes[2] in CHANNELS and not (sizes[0] in CHANNELS and sizes[2] == 4):
        return Layout(*sizes[:2], sizes[2])
    if len(sizes) == 3 and sizes[0] in CHANNELS:
        return Layout(*sizes[1:3], sizes[0], channels_first=True)
    if len(sizes) == 2 and (min(sizes) >= LEAST_SIDE or sizes == (-1, -1)):
        return Layout(*sizes[:2], 1)
    return None
