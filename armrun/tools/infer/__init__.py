"""Feeds users' files to a model, and explains its outputs."""
