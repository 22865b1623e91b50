"""Two processes that connect, write and disconnect, and what they and the daemon hold."""

import re
from pathlib import Path
from typing import Any

from .daemon import Daemon
from .process import Process
from .wait import wait_until


class Churn:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._sides: list[Process] = []
        self._rounds = 0
        self.pids = {"daemon": daemon.pid}
        port = self._start("server")
        self._start("client", port)

    def _start(self, name: str, *arguments: str) -> str:
        program = self._daemon.paths.built("tests/system/churner")
        side = self._daemon.popen(program, *arguments, interactive=True)
        side.wait_for_output("ready")
        pid, port, _ = side.stdout.split()
        self.pids[name] = int(pid)
        self._sides.append(side)
        return port

    def run(self, rounds: int) -> None:
        self._rounds += rounds
        for side in self._sides:
            side.send(f"{rounds}\n")

        def done() -> bool:
            for side in self._sides:
                side.require_running()
            return all(f"done {self._rounds} " in side.stdout for side in self._sides)

        wait_until(done, f"round {self._rounds}", timeout=15 + rounds / 20)
        assert [side.stderr for side in self._sides] == ["", ""]

    def counts(self) -> dict[str, Any]:
        """The device's objects, and each process's descriptors."""
        descriptors = {
            name: len(list(Path(f"/proc/{pid}/fd").iterdir())) for name, pid in self.pids.items()
        }
        return {"objects": self._daemon.json("res", "show"), **descriptors}

    def resident_kib(self) -> dict[str, int]:
        """Without the pages of files, which come and go with the host's cache."""
        return {
            name: sum(
                int(size)
                for size in re.findall(
                    r"Rss(?:Anon|Shmem):\s*(\d+)", Path(f"/proc/{pid}/status").read_text()
                )
            )
            for name, pid in self.pids.items()
        }
