"""Custom operators whose options are stored as a FlexBuffer map."""

import dataclasses
from typing import Any, ClassVar, get_args, get_type_hints

from armrun.errors import require
from armrun.ops.base import Operator


class MapOptions(Operator):
    """The map's keys are the names of the fields. One that is missing keeps its default."""

    optional_keys: ClassVar[tuple[str, ...] | None] = None  # if not all may be missing

    @classmethod
    def from_custom(cls: Any, data: bytes) -> Operator:
        from flatbuffers import flexbuffers

        options, hints = {}, get_type_hints(cls)
        for field in dataclasses.fields(cls):
            try:
                stored = (flexbuffers.GetRoot(data).AsMap if data else {})[field.name]
            except KeyError:
                may_lack = cls.optional_keys is None or field.name in cls.optional_keys
                require(may_lack, f"its option {field.name} is missing")
                continue
            kind, *_ = get_args(hints[field.name]) or [hints[field.name]]
            options[field.name] = getattr(stored, f"As{kind.__name__.title()}")
        return cls(**options)

    def to_custom(self: Any) -> bytes:
        from flatbuffers import flexbuffers

        given = {key: value for key, value in vars(self).items() if value is not None}
        return bytes(flexbuffers.Dumps(given))
