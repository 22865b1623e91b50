"""A throwaway machine with systemd as PID 1. tests/interop/container.sh makes it."""

import contextlib
import json
import shutil
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .paths import SOURCE_DIR
from .process import Process, Processes, Result, Word
from .wait import wait_until

ENVIRONMENT = ("PATH=/usr/sbin:/usr/bin", "LC_ALL=C.UTF-8", "HOME=/root")


def _descendants(pid: int) -> Iterator[int]:
    for child in map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()):
        yield child
        yield from _descendants(child)


class Machine:
    """Commands run as root, or as `user` in a transient service of their own."""

    pid: int

    def __init__(self, mount_point: Path) -> None:
        self._commands = Processes()
        self._container = Process(SOURCE_DIR / "tests/interop/container.sh", mount_point)

    def await_boot(self) -> None:
        def find_systemd() -> int:
            self._container.require_running()
            # The steps that prepare the container come and go.
            with contextlib.suppress(OSError):
                for pid in _descendants(self._container.pid):
                    if Path(f"/proc/{pid}/comm").read_text() == "systemd\n":
                        bus = Path(f"/proc/{pid}/root/run/dbus/system_bus_socket")
                        return pid if bus.exists() else 0
            return 0

        self.pid = wait_until(find_systemd, "systemd to start", timeout=60)
        self.run("systemctl", "start", "multi-user.target")

    def close(self) -> None:
        self._commands.close()
        self._container.send_signal(signal.SIGTERM)
        try:
            self._container.wait(check=False)
        finally:
            self._container.kill()
            self._container.close_files()

    def path(self, inside: str) -> Path:
        return Path(f"/proc/{self.pid}/root{inside}")

    def copy_in(self, file: Path) -> str:
        inside = f"/opt/{file.name}"
        shutil.copy(file, self.path(inside))
        return inside

    def _entering(self, command: tuple[Word, ...], user: str | None) -> list[Word]:
        words: list[Word] = ["nsenter", "--all", "--target", self.pid, "env", "-i", *ENVIRONMENT]
        if user:
            words += ["systemd-run", "--quiet", "--pipe", "--wait", "--collect", f"--uid={user}"]
        return [*words, *command]

    def run(self, *command: Word, user: str | None = None, **options: Any) -> Result:
        return self._commands.run(*self._entering(command, user), **options)

    def popen(self, *command: Word, user: str | None = None, **options: Any) -> Process:
        return self._commands.popen(*self._entering(command, user), **options)

    def output(self, *command: Word, **options: Any) -> str:
        return self.run(*command, **options).stdout.strip()

    def json(self, *command: Word, **options: Any) -> Any:
        return json.loads(self.output(*command, **options))

    def add_user(self, name: str) -> int:
        self.run("useradd", "--create-home", name)
        return int(self.output("id", "-u", name))
