"""Operators that make, move, cut and index tensors."""
