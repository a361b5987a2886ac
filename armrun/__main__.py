"""Lets `python -m armrun` stand for the `armrun` command."""

from armrun.cli import main

main(prog_name="armrun")
