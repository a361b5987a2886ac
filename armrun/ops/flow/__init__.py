"""Loops, branches, calls and variables."""
