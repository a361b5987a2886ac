"""The `.tflite` file format."""

from armrun.formats.tflite.reader import read
from armrun.formats.tflite.writer import write
