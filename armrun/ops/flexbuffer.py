"""Custom operators whose options are stored as a FlexBuffer map."""

from __future__ import annotations

import dataclasses
from typing import Any

from armrun.ops.base import Operator


class MapOptions(Operator):
    """The map's keys are the names of the fields. One that is missing keeps its default."""

    @classmethod
    def from_custom(cls: Any, data: bytes) -> Operator:
        from flatbuffers import flexbuffers

        options = {}
        for field in dataclasses.fields(cls) if data else ():
            try:
                stored = flexbuffers.GetRoot(data).AsMap[field.name]
            except KeyError:
                continue
            options[field.name] = getattr(stored, f"As{str(field.type).split()[0].title()}")
        return cls(**options)

    def to_custom(self: Any) -> bytes:
        from flatbuffers import flexbuffers

        given = {key: value for key, value in vars(self).items() if value is not None}
        return bytes(flexbuffers.Dumps(given))
