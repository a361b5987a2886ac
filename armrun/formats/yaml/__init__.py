"""YAML networks. docs/yaml.md describes the format."""

from armrun.formats.yaml.reader import read
