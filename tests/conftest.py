"""Fixtures that every test file may use."""

import os
import zlib
from collections import defaultdict
from pathlib import Path

import pytest


def pytest_addoption(parser):
    text = "Run one in N of each test's parameters, and at least four. For slow machines."
    parser.addoption("--sample", type=int, default=1, metavar="N", help=text)


def pytest_collection_modifyitems(config, items):
    """Chooses by a hash of the name, so that a new case seldom changes which others are run."""
    tests, kept = defaultdict(list), set()
    for item in items:
        tests[item.nodeid.partition("[")[0]].append(item)
    for rows in tests.values():
        rows.sort(key=lambda item: zlib.crc32(item.nodeid.encode()))
        kept.update(rows[: max(len(rows) // config.getoption("sample"), 4)])
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party models and photos that ARMRUN_SHARED names."""
    folder = os.environ.get("ARMRUN_SHARED")
    if not folder:
        pytest.skip("ARMRUN_SHARED is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps built programs and tuning files out of the user's cache folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def plain_terminal():
    """Tables must not depend on the terminal that the tests were started from."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("COLUMNS", "FORCE_COLOR", "NO_COLOR"):
            patch.delenv(name, raising=False)
        yield
