"""The builder that readers, `Workload` and the cases share."""

import numpy as np
import pytest

from armrun.compiler.graph_builder import GraphBuilder, Output
from armrun.errors import DataDependent, Error
from armrun.graph import Quantization, Tensor
from armrun.ops import OPERATORS

X = Tensor("x", (2, 6), np.dtype(np.int8), Quantization.of(0.5, 3))


def test_outputs_get_their_names_types_and_shapes():
    builder = GraphBuilder()
    k = Tensor("k", (), np.dtype(np.int32), data=np.array(4, np.int32))
    values, indices = builder.add("top", OPERATORS["TOPK_V2"](), [X, k]).outputs
    assert (repr(values), repr(indices)) == ("top:0: int8[2, 4]", "top:1: int32[2, 4]")
    assert values.quantization is X.quantization and indices.quantization is None
    cast = builder.add("cast", OPERATORS["CAST"](), [indices], Output("wide", np.int64))
    assert repr(cast.output) == "wide: int64[2, 4]"
    assert [layer.index for layer in builder.graph.layers] == [0, 1]


def test_a_shape_follows_shape_arithmetic_only_with_folding():
    def reshaped(builder):
        shape = builder.add("shape", OPERATORS["SHAPE"](), [X]).output
        flat = Tensor("flat", (12,), np.dtype(np.float32))
        return builder.add("y", OPERATORS["RESHAPE"](), [flat, shape]).output

    assert reshaped(GraphBuilder()).shape == (2, 6)
    with pytest.raises(DataDependent):
        reshaped(GraphBuilder(folds=False))


def test_a_refused_layer_is_not_added():
    builder = GraphBuilder()
    with pytest.raises(Error, match="its input 'b' is missing"):
        builder.add("sum", OPERATORS["ADD"](), [X])
    with pytest.raises(Error, match="it has 1 outputs, and 2 are described"):
        builder.add("sum", OPERATORS["ADD"](), [X, X], [Output(), Output()])
    assert not builder.graph.layers
