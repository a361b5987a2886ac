"""Resource variables: state that layers read and assign through a handle.

In a static graph a handle is the variable itself, a `Resource`.
"""

from typing import Any

import numpy as np

from armrun.errors import DataDependent, Error, require
from armrun.graph import Array, Graph, Layer, Shape, State, Tensor
from armrun.ir.builder import Builder
from armrun.ir.values import View
from armrun.ops.base import Control, Specializer, operator, option
from armrun.ops.evaluate import run_graph


class Resource(Tensor):
    """It takes its shape and type from its first use, and keeps them."""

    is_defined = False

    def define(self, like: Tensor) -> None:
        if not self.is_defined:
            self.shape, self.dtype, self.quantization = like.shape, like.dtype, like.quantization
            self.is_defined = True


def _resource(layer: Layer) -> Resource:
    handle = layer.input()
    if not isinstance(handle, Resource):
        raise Error(
            f"tensor {handle.name!r} is not a VAR_HANDLE's, or was passed through a WHILE or an IF "
            "whose shapes depend on data"
        )
    return handle


class Outputless(Control):
    output_types = ()

    def shapes(self, layer: Layer, *inputs: Tensor) -> list[Shape]:
        return []


@operator("VAR_HANDLE", "VarHandleOptions")
class VarHandle(Control):
    """Names a variable, which all of a model's graphs share."""

    container: str = ""
    shared_name: str = ""

    output_types = (np.int32,)

    def shapes(self, layer: Layer) -> Shape:
        return ()

    def reference(self, layer: Layer) -> Array:
        raise Error("a handle has no value; specialize the graph first")

    def expand(self, specializer: Specializer, layer: Layer) -> list[Tensor]:
        new = Resource(self.shared_name, (), np.dtype(np.int32), is_variable=True)
        return [specializer.resources.setdefault((self.container, self.shared_name), new)]


@operator("READ_VARIABLE")
class ReadVariable(Control):
    """The variable's value at this point. One that was never assigned holds zeros."""

    def dtypes(self, layer: Layer) -> Any:
        return layer.output.dtype

    def shapes(self, layer: Layer, variable: Tensor) -> Shape:
        return (variable if variable.is_variable else layer.output).shape

    def expand(self, specializer: Specializer, layer: Layer) -> list[Tensor]:
        variable = _resource(layer)
        variable.define(layer.output)
        require(variable.dtype == layer.output.dtype, f"it reads {variable} as {layer.output}")
        return specializer.add(layer)

    def reference(self, layer: Layer, variable: Array) -> Array:
        return variable

    def lower(self, build: Builder, layer: Layer, variable: View) -> View:
        return variable


@operator("ASSIGN_VARIABLE")
class AssignVariable(Outputless):
    """Replaces the variable's value with one of the same shape and type."""

    def expand(self, specializer: Specializer, layer: Layer) -> list[Tensor]:
        variable, value = layer.input(), layer.input(1)
        if isinstance(variable, Resource) or not variable.is_variable:
            _resource(layer).define(value)
        if (variable.shape, variable.dtype) != (value.shape, value.dtype):
            raise Error(f"variable {variable} keeps its shape and type, and is assigned {value}")
        return specializer.add(layer)

    def reference(self, layer: Layer, variable: Array, value: Array) -> list[Array]:
        variable[...] = value
        return []

    def lower(self, build: Builder, layer: Layer, variable: View, value: View) -> list[View]:
        build.assign(variable, value)
        return []


@operator("CALL_ONCE", "CallOnceOptions")
class CallOnce(Outputless):
    """Gives variables their first values. It runs when the model is loaded."""

    init: Graph = option(None, "InitSubgraphIndex")

    def reference(self, layer: Layer) -> list[Array]:
        return []

    def expand(self, specializer: Specializer, layer: Layer) -> list[Tensor]:
        require(self.init, "it has no graph to call")
        if self.init not in specializer.resources:
            try:
                static = specializer.nested(self.init, [])
            except DataDependent as error:
                raise Error(f"{error}, which is not supported here") from None
            state = State()
            run_graph(static, [], state=state)
            for variable, array in state.items():
                variable.data = array
            specializer.resources[self.init] = static
        return []
