"""The package, built once, and machines to install it on."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from support import Paths, Processes
from support.machine import Machine
from support.paths import SOURCE_DIR

BUILD_SECONDS = 600


def _make(paths: Paths, target: str) -> None:
    options = {"DEB_BUILD_OPTIONS": f"nocheck noautodbgsym parallel={os.cpu_count()}"}
    processes = Processes()
    try:
        processes.run("make", "-C", paths.build_dir, target, env=options, timeout=BUILD_SECONDS)
    finally:
        processes.close()


def _newest(paths: Paths, pattern: str) -> Path:
    return max(paths.build_dir.glob(pattern), key=lambda file: file.stat().st_mtime)


@pytest.fixture(scope="session")
def tarball(paths: Paths) -> Path:
    _make(paths, "dist")
    return _newest(paths, "usnicd-*.tar.gz")


@pytest.fixture(scope="session")
def package(paths: Paths) -> Path:
    """$USNIC_TEST_PACKAGE names one that is built already."""
    if given := os.environ.get("USNIC_TEST_PACKAGE"):
        return SOURCE_DIR / given
    _make(paths, "deb")
    return _newest(paths, "usnicd_*.deb")


@pytest.fixture
def machine(tmp_path: Path) -> Iterator[Machine]:
    """Booted, and without usnicd."""
    booting = Machine(tmp_path)
    try:
        booting.await_boot()
        yield booting
        assert booting.output("systemctl", "--failed", "--no-legend", "list-units", "usnic*") == ""
    finally:
        booting.close()
