"""Which systems get LiteRT with armrun."""

import importlib.util
from pathlib import Path

import pytest

PATH = Path(__file__).parent.parent / "scripts/litert_dependency.py"


@pytest.mark.parametrize(
    ("target", "bits", "libc", "has_litert"),
    [
        ("linux-x86_64", 64, "glibc", True),
        ("linux-aarch64", 64, "glibc", True),
        ("linux-aarch64", 64, "", False),  # Alpine
        ("linux-aarch64", 64, "musl", False),
        ("linux-aarch64", 32, "glibc", False),  # 32-bit Raspberry Pi OS
        ("linux-armv7l", 64, "glibc", False),  # a cross build
    ],
)
def test_litert_comes_where_it_has_a_wheel(target, bits, libc, has_litert, monkeypatch):
    spec = importlib.util.spec_from_file_location("provider", PATH)
    spec.loader.exec_module(provider := importlib.util.module_from_spec(spec))
    with monkeypatch.context() as patch:
        patch.setattr("sysconfig.get_platform", lambda: target)
        patch.setattr("sys.maxsize", 2 ** (bits - 1) - 1)
        patch.setattr("sys.platform", "linux")
        patch.setattr("platform.libc_ver", lambda: (libc, ""))
        found = provider.dynamic_metadata({}, {})["dependencies"]
    assert ["ai-edge-litert" in each for each in found] == [True] * has_litert
