"""Reads `.onnx` files. A node stays one layer, and is translated once its shapes are known."""
