"""One run of a network, with the value of every tensor."""

import dataclasses
from collections.abc import Mapping, Sequence

from armrun.data.values import to_real
from armrun.errors import located
from armrun.graph import Array, Layer, State, Tensor
from armrun.network import Network
from armrun.ops.evaluate import run_layer

Trace = list[tuple[Layer, list[Array]]]  # what `Network.layer_outputs` gives


class Run:
    """One run from fresh state, with the values of all its tensors."""

    def __init__(self, network: Network, arrays: Sequence[Array]) -> None:
        self.inputs = network.graph.inputs
        self.values = dict(zip(self.inputs, arrays))
        self.layers: list[Layer] = []
        # Each stage of a plan has its own copies of the tensors that it takes over.
        latest = {(tensor.index, tensor.name): tensor for tensor in self.inputs}

        def own(tensor: Tensor) -> Tensor:
            is_known = tensor in self.values or tensor.is_constant or tensor.is_variable
            return tensor if is_known else latest.get((tensor.index, tensor.name), tensor)

        for layer, outputs in network.clone().layer_outputs(*arrays):
            self.layers.append(
                dataclasses.replace(layer, inputs=[t and own(t) for t in layer.inputs])
            )
            self.values.update(zip(layer.outputs, outputs))
            latest.update(((tensor.index, tensor.name), tensor) for tensor in layer.outputs)
        self.outputs = [own(tensor) for tensor in network.graph.outputs]

    def real(self, tensor: Tensor) -> Array:
        return to_real(tensor, self.values[tensor])

    def can_repeat(self, layer: Layer) -> bool:
        """False for a layer that reads what a loop with changing shapes handed over."""
        return all(t in self.values or t.is_constant or t.is_variable for t in layer.given_inputs)

    def repeat(self, layer: Layer, changed: Mapping[Tensor, Array] = {}) -> list[Array]:
        """The reference's outputs for a layer, on this run's values or on `changed` ones."""
        state = State()

        def value(tensor: Tensor) -> Array:
            if tensor in self.values:
                return changed.get(tensor, self.values[tensor])
            return state[tensor] if tensor.is_variable else tensor.values.reshape(tensor.shape)

        with located(layer):
            return run_layer(layer, [None if t is None else value(t) for t in layer.inputs])
