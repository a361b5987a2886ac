"""Benchmarks, validation and comparison. They return data and print nothing."""
