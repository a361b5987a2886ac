"""Turns layers into primitives, fuses them and plans their memory. It knows no operator."""
