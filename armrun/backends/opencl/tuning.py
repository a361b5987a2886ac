"""The tuning file: the fastest schedule found for each convolution shape on each device."""

import json
import os
import warnings
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from armrun.backends.opencl.cache import cache_folder
from armrun.backends.opencl.driver import Device
from armrun.backends.opencl.schedules import POWERS, Schedule
from armrun.data.files import read_text, write_text
from armrun.errors import Error, located, require

FORMAT, VERSION = "armrun tuning", 1
MAX_FILE_BYTES = 16 << 20

Tunings = dict[str, dict[str, Schedule]]  # by device, and then by signature


def tuning_path() -> Path:
    return Path(os.environ.get("ARMRUN_TUNING") or cache_folder() / "tuning.json")


def read_tunings(path: Path) -> Tunings:
    """Raises `Error` if the file is there and cannot be used."""
    with located(f"the tuning file {path}"):
        try:
            document = json.loads(read_text(path, MAX_FILE_BYTES))
            require(document["format"] == FORMAT, "it is another kind of file")
            if document["version"] != VERSION:
                raise Error(f"it has version {document['version']}, and armrun reads {VERSION}")
            return {
                device: {signature: _schedule(sizes) for signature, sizes in entries.items()}
                for device, entries in document["devices"].items()
            }
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            raise Error(f"it cannot be read ({error.strerror})") from None
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise Error(f"it is damaged ({error}); delete it and tune again") from None


def _schedule(sizes: dict[str, int]) -> Schedule:
    if not all(type(size) is int and size in POWERS for size in sizes.values()):
        raise ValueError(f"the sizes {sizes} are not all powers of two up to {POWERS[-1]}")
    return Schedule(**sizes)


def stored_schedules(device: Device) -> dict[str, Schedule]:
    """Tuning only saves time, so a file that cannot be used is reported and passed over."""
    try:
        return read_tunings(tuning_path()).get(device.identity, {})
    except Error as error:
        warnings.warn(f"{error}; running untuned", RuntimeWarning, stacklevel=2)
        return {}


def store_schedules(device: Device, schedules: Mapping[str, Schedule]) -> None:
    """Adds to what the file holds by now, which another process may have changed."""
    path = tuning_path()
    tunings = read_tunings(path)
    tunings.setdefault(device.identity, {}).update(schedules)
    document = {"format": FORMAT, "version": VERSION, "devices": tunings}
    write_text(path, json.dumps(document, indent=1, default=asdict) + "\n")
