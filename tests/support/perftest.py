"""Running a stock server and client, and reading perftest's tables."""

import re
from collections.abc import Callable, Sequence

from .daemon import Daemon
from .net import free_tcp_port, wait_for_listen
from .process import Process, Result, Word

# A column's name may hold single spaces; only the first two names are ever that close together.
COLUMN = re.compile(r"#\w+|\S+(?: \S+)*")


def run_pair(
    popen: Callable[..., Process],
    command: Sequence[Word],
    cpus: tuple[int, int] | None = None,
    timeout: float = 45,
) -> tuple[Result, Result]:
    """Run a program that takes `-p PORT [HOST]` against itself. Returns (server, client)."""
    port = free_tcp_port()

    def start(side: int, *host: str) -> Process:
        pin = ("taskset", "-c", str(cpus[side])) if cpus else ()
        return popen(*pin, *command, "-p", port, *host)

    server = start(0)
    wait_for_listen(port, server)
    client = start(1, "127.0.0.1")
    try:
        client_result = client.wait(timeout)
    except (AssertionError, TimeoutError) as error:
        raise AssertionError(f"{error}\nThe server:\n{server.stdout}{server.stderr}") from None
    return server.wait(), client_result


def parse_table(output: str) -> list[dict[str, float]]:
    """Each row of results, by column name: "#bytes", "t_typical[usec]", "MsgRate[Mpps]"..."""
    columns: list[str] = []
    rows = []
    for line in output.splitlines():
        if line.startswith(" #bytes"):
            columns = COLUMN.findall(line)
        elif columns and re.match(r" \d+\s", line):
            rows.append(dict(zip(columns, map(float, line.split()), strict=True)))
    return rows


def perftest(daemon: Daemon, program: str, iterations: int, *options: Word) -> list[float]:
    """Returns the sizes for which the client reports that all iterations were done."""
    server, client = run_pair(daemon.popen, [program, "-F", "-n", iterations, *options])
    for side in server, client:
        assert "usnic0" in side.stdout
        assert not re.search(r"error|fail|couldn't|unable", side.stdout + side.stderr, re.I), side
    rows = parse_table(client.stdout)
    return [row["#bytes"] for row in rows if row["#iterations"] == iterations]
