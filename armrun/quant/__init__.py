"""TFLite's integer rounding and fixed point, in NumPy and as expressions."""
