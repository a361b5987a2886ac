"""Operators that a file names and armrun lacks. A model that has one is shown, but never run."""

from collections import Counter

from armrun.errors import Error
from armrun.graph import Graph
from armrun.ops.base import Operator


class Unknown(Operator):
    origin = "custom"

    def __init__(self, name: str) -> None:
        self.name = name  # type: ignore[misc]

    @property
    def way_out(self) -> str:
        if self.name.startswith("Flex"):
            return (
                "Flex operators need the whole of TensorFlow. Convert the model again without "
                "SELECT_TF_OPS; for a recurrent layer, fix the batch size first."
            )
        return "Export the model without it, or run it with the backend `litert`."


def check_operators(graph: Graph) -> None:
    """Refuses the graph with the names of all the operators that armrun lacks."""
    if unknown := [layer.operator for layer in graph.walk() if isinstance(layer.operator, Unknown)]:
        counts = Counter(operator.name for operator in unknown)
        names = [name if n == 1 else f"{name} ({n} layers)" for name, n in counts.items()]
        ways_out = dict.fromkeys(operator.way_out for operator in unknown)
        raise Error(f"unsupported operators: {', '.join(names)}. {' '.join(ways_out)}")
