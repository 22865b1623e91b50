"""What the tests and benchmarks share. docs/development.md describes it."""

from .daemon import Daemon
from .net import free_tcp_port, wait_for_listen
from .paths import Paths
from .process import CURRENT_USER, Process, Processes, Result, User, ordinary_user
from .wait import wait_until

__all__ = [
    "CURRENT_USER",
    "Daemon",
    "Paths",
    "Process",
    "Processes",
    "Result",
    "User",
    "free_tcp_port",
    "ordinary_user",
    "wait_for_listen",
    "wait_until",
]
