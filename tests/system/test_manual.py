"""The installed manual pages: clean, and in step with the programs and the header."""

import re

import pytest

from support import genl, help


@pytest.fixture(autouse=True)
def no_preload(environment, monkeypatch):
    """A preloaded sanitizer does not run under man's seccomp filter."""
    monkeypatch.delenv("LD_PRELOAD", raising=False)


@pytest.fixture
def render(paths, processes):
    def run(name):
        result = processes.run(
            *("man", "--warnings=w", "--no-hyphenation", "--no-justification", "-E", "ascii", name),
            env={"MANPATH": paths.mandir, "MANWIDTH": 80, "MANROFFSEQ": "", "MANOPT": None},
        )
        assert result.stderr == "", name
        return result.stdout

    return run


def described(page):
    """The page without its synopsis and examples, which explain nothing."""
    return re.sub(r"^(SYNOPSIS|EXAMPLES)\n(.*\n)*?(?=\S)", "", page, flags=re.M)


def option_entries(page):
    return help.options(re.sub(r"^ +", "  ", described(page), flags=re.M))


def test_every_page_renders_cleanly_and_has_a_name(paths, processes, render):
    pages = sorted(paths.mandir.glob("man?/*"))
    assert {"usnicctl.1", "usnicd.8", "libusnic.3"} <= {page.name for page in pages}
    for page in pages:
        assert page.stem in render(page.stem).partition("\n\n")[2].partition(" - ")[0]
        if not page.read_text().startswith(".so "):
            assert page.stem in processes.run("lexgrog", page).stdout.partition('"')[2]


def test_our_pages_that_are_referred_to_exist(paths):
    for page in paths.mandir.glob("man?/*"):
        for name, section in re.findall(r"^\.BR (\S*usnic\S*) \((\d)\)", page.read_text(), re.M):
            name = name.replace("\\&", "").replace("\\%", "")
            assert (paths.mandir / f"man{section}/{name}.{section}").exists(), page


def test_usnicd_has_the_options_of_its_page(processes, render):
    listed = help.options(processes.run("usnicd", "--help").stdout)
    page = render("usnicd")
    assert "--quiet" in listed and listed <= option_entries(page)
    assert set(re.findall(r"--[\w-]+", page)) - {"--now"} <= listed
    assert f"port id {genl.PORT}" in " ".join(page.split())


def test_usnicctl_has_the_options_of_its_page(processes, render):
    listed = help.options(processes.run("usnicctl", "--help").stdout)
    listed |= help.options(processes.run("usnicctl", "run", "--help").stdout)
    page = render("usnicctl")
    assert {"-j", "--private"} <= listed <= option_entries(page)
    assert set(re.findall(r"--\w[\w-]*", page)) <= listed


def test_every_command_of_usnicctl_is_described(processes, render):
    page = described(render("usnicctl"))
    usages = help.usages(processes)
    assert {"run", "qp show"} <= usages.keys()
    for command, usage in usages.items():
        assert re.search(rf"^ {{7}}{command}\b", page, re.M), command
        assert set(re.findall(r"[a-z_]+", usage)) <= set(re.findall(r"\w+", page)), command


def test_every_call_of_libusnic_has_a_page(paths, render):
    (header,) = paths.stage.rglob("usnic/usnic.h")
    calls = re.findall(r"\b(usnic_\w+)\(", header.read_text())
    assert "usnic_open" in calls
    for call in calls:
        assert f"{call}()" in described(render(call))
