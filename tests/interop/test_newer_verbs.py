"""FLUSH, from a program built against an rdma-core that declares it: conda-forge's."""

import shutil

import pytest

from support.cmocka import parse_cases
from support.paths import SOURCE_DIR

INSTALL_SECONDS = 300


@pytest.mark.timeout(INSTALL_SECONDS + 120)
def test_flush(daemon, paths, processes, tmp_path):
    if not shutil.which("micromamba"):
        pytest.skip("needs micromamba, to install rdma-core from conda-forge")
    prefix = tmp_path / "rdma-core"
    install = ["micromamba", "create", "-y", "-q", "-p", prefix, "-c", "conda-forge"]
    processes.run(*install, "--override-channels", "rdma-core>=50", timeout=INSTALL_SECONDS)

    program = tmp_path / "flush"
    rig = ["case", "hosts", "objects", "others", "shared", "work"]
    sources = [SOURCE_DIR / "tests/system/test_flush.c"]
    sources += [SOURCE_DIR / f"tests/system/rig/{part}.c" for part in rig]
    flags = ["-D_GNU_SOURCE", "-DNEWER_VERBS", "-pthread", "-I", SOURCE_DIR]
    flags += ["-I", prefix / "include", f"-Wl,-rpath,{prefix}/lib"]
    libraries = [prefix / "lib/libibverbs.so", prefix / "lib/librdmacm.so", "-lcmocka"]
    processes.run("cc", *flags, *sources, *libraries, "-o", program, timeout=60)

    cases = parse_cases(daemon.run(program, merge_stderr=True).stdout)
    assert cases
    assert [case for case in cases if case.outcome == "failed"] == []
