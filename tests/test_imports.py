"""Imports run one way, through the layers that docs/architecture.md lists."""

import ast
import graphlib
import re
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parent.parent
PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "armrun").rglob("*.py")
}


def imported(module, eager=False):
    """The package's modules that it imports. Unless `eager`, also late or only for their types."""
    tree = ast.parse(PATHS[module].read_text("utf-8"))
    package = ".".join(PATHS[module].parent.relative_to(ROOT).parts)
    for node in tree.body if eager else ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in PATHS)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            members = (f"{source}.{alias.name}" for alias in node.names if source in PATHS)
            yield from (name if name in PATHS else source for name in members)


def test_each_part_imports_only_those_below_it():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    rows = re.findall(r"(?m)^\| (`.*?) \|", page.split("## The packages")[1].split("\n## ")[0])
    depths = {part: at for at, row in enumerate(rows) for part in re.findall(r"`(\w+)", row)}
    parts = {module: module.split(".")[1] for module in PATHS if module != "armrun"}
    del parts["armrun.__main__"]
    assert set(parts.values()) == set(depths)
    upwards = [
        f"{module} imports {other}"
        for module, part in parts.items()
        for other in imported(module)
        if parts.get(other, part) != part and depths[parts[other]] <= depths[part]
    ]
    assert not upwards


def test_no_modules_import_each_other():
    inner = [module for module in PATHS if PATHS[module].name != "__init__.py"]
    graph = {module: set(imported(module, eager=True)) for module in inner}
    graphlib.TopologicalSorter(graph).prepare()
