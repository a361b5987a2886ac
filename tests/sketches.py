"""Small models for the tests of Network and what is built on it."""

import numpy as np

from armrun.formats import tflite
from armrun.graph import Model, Signature
from armrun.tools.validate.cases import Sketch, const, f32, graph_case, variable
from armrun.tools.validate.cases.control import accumulate


def model_of(draw):
    """The model that `draw(sketch)` makes, and seeded inputs for it."""
    case = graph_case("ADD", "model", draw)
    return case.model(), case.inputs()


def saved(model, folder):
    path = folder / "model.tflite"
    path.write_bytes(tflite.write(model))
    return path


def classifier():
    """A convolution and a dense layer, for any batch and image size from 3x3 up."""

    def draw(g):
        image = g.tensor(f32(1, 6, 6, 3))
        image.name, image.shape_signature = "image", (-1, -1, -1, 3)
        x = g.layer("CONV_2D", image, const(f32(8, 3, 3, 3)), const(f32(8)), padding="valid")
        x = g.layer("MEAN", x, [1, 2])
        return g.layer("FULLY_CONNECTED", x, const(f32(5, 8)), None)

    return model_of(draw)


def recurrent():
    """Its state is a variable tensor."""
    weights = const(f32(4, 3)), const(f32(4, 4, low=-0.5, high=0.5)), const(f32(4))
    state = variable(f32(1, 4))
    return model_of(lambda g: g.layer("RNN", f32(1, 3), *weights, state, activation="tanh"))


def counter():
    """Its state is a resource variable. It gives the total before and after adding its input."""
    return model_of(lambda g: accumulate(g, f32(3)))


def two_signatures():
    """`add` adds to a total and `scale` multiplies rows by it."""
    model, _ = counter()
    g = Sketch(np.random.default_rng(0))
    g.layer("CALL_ONCE", init=model.graphs[1])
    total = g.layer("READ_VARIABLE", g.layer("VAR_HANDLE", shared_name="total"), out=f32(3))
    rows = g.tensor(f32(1, 3))
    g.graph.outputs = [g.layer("MUL", rows, total)]
    rows.shape_signature = g.graph.outputs[0].shape_signature = (-1, 3)
    main = model.graphs[0]
    signatures = {
        "add": Signature(main, {"x": main.inputs[0]}, dict(zip(("old", "new"), main.outputs))),
        "scale": Signature(g.graph, {"rows": rows}, {"scaled": g.graph.outputs[0]}),
    }
    return Model("two", [*model.graphs, g.graph], signatures)
