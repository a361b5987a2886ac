"""Arithmetic, comparisons, conversions, reductions and transforms."""
