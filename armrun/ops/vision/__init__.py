"""Operators on camera images."""
