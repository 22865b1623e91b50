"""A daemon whose configuration a test writes, and rewrites."""

import signal
from collections.abc import Callable
from pathlib import Path

from .daemon import Daemon
from .process import CURRENT_USER, User
from .wait import wait_until

RELOADED = "reloaded the configuration"
KEPT = "keeping the running configuration"


class Configured:
    def __init__(self, directory: Path, start_daemon: Callable[..., Daemon]) -> None:
        self.file = directory / "usnicd.conf"
        self._start_daemon = start_daemon

    def start(self, text: str, user: User = CURRENT_USER) -> Daemon:
        self.file.write_bytes(text.encode())
        self.daemon = self._start_daemon("--config", self.file, user=user)
        return self.daemon

    def reload(self, text: str) -> str:
        """The line in which the daemon says how it went."""

        def verdicts() -> list[str]:
            lines = self.daemon.process.stderr.splitlines()
            return [line for line in lines if RELOADED in line or KEPT in line]

        earlier = len(verdicts())
        self.file.write_bytes(text.encode())
        self.daemon.process.send_signal(signal.SIGHUP)
        return wait_until(lambda: verdicts()[earlier:], "the reload")[0]
