"""Accuracy on labelled files."""
