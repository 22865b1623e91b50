"""However it was installed, and with its sources gone, usnicd runs a stock program."""

import os
import shutil

import pytest

from support import ordinary_user
from support.daemon import make_runtime_dir
from support.paths import SOURCE_DIR
from support.perftest import parse_table, run_pair

# The group has one worker, so that the tarball and the package are each made once.
pytestmark = [pytest.mark.timeout(900), pytest.mark.xdist_group("package")]

PERFTEST = ["ib_send_bw", "--CPU-freq", "--iters", 100]


@pytest.fixture
def home():
    """The only place where the ordinary user can write, /tmp aside."""
    path = make_runtime_dir(ordinary_user())
    yield path
    shutil.rmtree(path)


def install_and_run(processes, home, prepare="true"):
    """Builds home/source as an ordinary user. Without optimisation, which would only take time."""
    user = ordinary_user()
    env = {"HOME": home, "USNIC_RUNTIME_DIR": home / "run", "MAKEFLAGS": None}
    processes.run("chown", "-R", f"{user.uid}:{user.gid}", home)
    script = f"""
        cd ~/source && {prepare} && ./configure --prefix="$HOME/prefix" --disable-lto CFLAGS=-O0 &&
        make -j{os.cpu_count()} && make install && make install DESTDIR="$HOME/staged"
    """
    processes.run("sh", "-c", script, user=user, env=env, timeout=600)
    shutil.rmtree(home / "source")

    staged = [path for path in (home / "staged").rglob("*") if not path.is_dir()]
    prefix = home / "staged" / (home / "prefix").relative_to("/")
    assert staged and [path for path in staged if not path.is_relative_to(prefix)] == []

    def popen(*command):
        return processes.popen(
            home / "prefix/bin/usnicctl", "run", "--", *command, user=user, env=env
        )

    _, client = run_pair(popen, PERFTEST)
    assert parse_table(client.stdout)[0]["#iterations"] == 100


def test_from_the_tarball(processes, home, tarball):
    (home / "source").mkdir()
    processes.run("tar", "-C", home / "source", "--strip-components=1", "-xf", tarball)
    install_and_run(processes, home)


@pytest.mark.skipif(not (SOURCE_DIR / ".git").exists(), reason="this is not a git checkout")
def test_from_a_clone(processes, home):
    processes.run("git", "clone", SOURCE_DIR.as_uri(), home / "source")
    install_and_run(processes, home, prepare="autoreconf -i")


def test_lintian_finds_no_errors_in_the_package(processes, package):
    processes.run("lintian", "--fail-on", "error", package, timeout=300)


@pytest.mark.root
def test_from_the_package_without_starting_the_service(package, machine):
    machine.run("dpkg", "--install", machine.copy_in(package))
    machine.add_user("alice")
    assert "usnic0" in machine.output("usnicctl", "run", "--", "ibv_devices", user="alice")
    assert machine.output("systemctl", "is-active", "usnicd", check=False) == "inactive"
    assert machine.output("systemctl", "is-enabled", "usnicd", check=False) == "disabled"
