"""Checks operators and models against their references."""
