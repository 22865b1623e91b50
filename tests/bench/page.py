"""The parts of docs/performance.md that the benchmark writes."""

import os
import platform
import re
import shutil
import subprocess
import textwrap
from pathlib import Path

from support import Paths
from support.paths import SOURCE_DIR

from . import emulated

PAGE = SOURCE_DIR / "docs/performance.md"
PLOT = SOURCE_DIR / "docs/performance.svg"
VERSION = r"\d+(?:\.\d+)+"


def put(name: str, markdown: str) -> None:
    """Replace what stands between <!-- bench NAME --> and <!-- end -->."""
    start, end = f"<!-- bench {name} -->", "<!-- end -->"
    before, _, rest = PAGE.read_text().partition(start)
    old, found, after = rest.partition(end)
    if not found or "<!--" in old:
        raise ValueError(f"{PAGE} has no {start} with an {end} of its own")
    PAGE.write_text(f"{before}{start}\n\n{markdown}\n\n{end}{after}")


def put_figures(name: str, markdown: str, rounds: int) -> None:
    put(name, f"{markdown}\n\n{f'Medians of {rounds} rounds.' if rounds > 1 else 'One round.'}")


def put_plot(name: str, svg: str, rounds: int) -> None:
    PLOT.write_text(svg)
    put_figures(name, f"![Latency and bandwidth against message size]({PLOT.name})", rounds)


def _output(*command: str) -> str:
    """Whatever its status: perftest fails after it has printed its version."""
    if not shutil.which(command[0]):
        return ""
    return subprocess.run(command, capture_output=True, text=True).stdout


def _version(name: str, text: str) -> str:
    found = re.search(VERSION, text)
    return f"{name} {found[0] if found else '(version unknown)'}"


def describe_machine(paths: Paths) -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    hypervisor = _output("systemd-detect-virt", "--vm").strip()
    hardware = f"{os.cpu_count()} CPUs ({model[1] if model else platform.machine()})"
    if hypervisor not in ("", "none"):
        hardware += f" of a virtual machine ({hypervisor})"
    package = _output("dpkg-query", "-W", "-f", "${Version}", "perftest")
    software = [
        _version("Linux", platform.release()),
        _version("perftest", package or _output("ib_send_lat", "--version")),
        _version("UCX", _output("ucx_info", "-v")),
    ]
    text = f"Measured on {hardware}, with {', '.join(software)}."
    if not emulated.lacks(paths):
        image = str(emulated.kernel_dir(paths) / "vmlinux")
        kernel = _version("Linux", _output("grep", "-aom1", r"Linux version [0-9]*\.[0-9]*", image))
        qemu = _version("QEMU", _output(emulated.QEMU, "--version"))
        text += f" The emulated guest is {kernel} in {qemu}."
    return textwrap.fill(text, 100)
