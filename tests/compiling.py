"""What the tests of compiled files share."""

import numpy as np
from click.testing import CliRunner

from armrun import native
from armrun.cli import main


def call(*words, status=0):
    result = CliRunner().invoke(main, list(map(str, words)))
    assert result.exit_code == status, result.output
    return result


def resealed(path, **fields):
    """The file with other values in its header, and a checksum that is right."""
    content = bytearray(path.read_bytes())
    header = native.struct("FileHeader").from_buffer(content)
    for name, value in fields.items():
        setattr(header, name, value)
    header.checksum = native.checksum(np.frombuffer(content, np.uint8)[16:])
    path.write_bytes(content)
    return path
