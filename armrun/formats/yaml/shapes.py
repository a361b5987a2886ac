"""Infers shapes while a network is built, including those that follow from shape arithmetic."""

from __future__ import annotations

from armrun.compiler.specialize import Resources, Specializer
from armrun.errors import Error
from armrun.graph import Layer, Tensor, placeholder


class Shapes:
    def __init__(self) -> None:
        self.statics: dict[Tensor, Tensor] = {}  # copies that hold values, where those are known
        self.resources: Resources = {}

    def infer(self, layer: Layer) -> None:
        """Checks the layer, and sets the shapes of its outputs."""
        for tensor in layer.given_inputs:
            if tensor not in self.statics and not (tensor.is_constant or tensor.is_variable):
                self.statics[tensor] = placeholder(tensor)
        try:
            Specializer(self.resources).visit(layer, self.statics)
        except Error as error:
            error.args = (str(error).removeprefix(f"{layer}: "),)  # it has no number yet
            raise
        for tensor in layer.outputs:
            tensor.shape = self.statics[tensor].shape
