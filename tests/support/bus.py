"""A private dbus-daemon and polkitd, and clients of the daemon on that bus."""

import json
import os
import shutil
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from .daemon import Daemon, make_runtime_dir
from .paths import Paths
from .process import CURRENT_USER, Process, Processes, Result, User, Word
from .wait import wait_until

NAME = "org.usnic.Manager1"
PATH = "/org/usnic/Manager1"
PROPERTIES = "org.freedesktop.DBus.Properties"
OBJECT_MANAGER = "org.freedesktop.DBus.ObjectManager"
DRIVER = ("org.freedesktop.DBus", "/org/freedesktop/DBus", "org.freedesktop.DBus")


def _user(uid: int) -> User:
    identity = (f"--reuid={uid}", f"--regid={uid}", "--clear-groups", "--inh-caps=-all")
    return User(uid, uid, ("setpriv", *identity, "--"))


# Only the system bus and polkitd of the tests know these by name.
USERS = {"usnic": _user(64900), "alice": _user(64901), "bob": _user(64902)}

# Its arguments are pairs of a source and a target, "--", and the command.
BIND_AND_RUN = """
mount -t tmpfs tmpfs /run
mkdir -p /run/systemd/seats /run/systemd/sessions /run/systemd/users /run/systemd/machines
while [ "$1" != -- ]; do mount --bind "$1" "$2"; shift 2; done
shift
exec "$@"
"""


def plain(value: Any) -> Any:
    """busctl's JSON, without the types around variants."""
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, dict) and value.keys() == {"type", "data"}:
        return plain(value["data"])
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return value


class Bus:
    """A session bus; or, for root, a system bus with the distribution's policy and ours."""

    process: Process

    def __init__(self, paths: Paths, kind: str) -> None:
        self.paths = paths
        self.kind = kind
        self.dir = make_runtime_dir()
        self.socket = self.dir / "bus"
        self.address = f"unix:path={self.socket}"
        self.env = {f"DBUS_{name}_BUS_ADDRESS": self.address for name in ("SYSTEM", "SESSION")}
        self.processes = Processes()
        self._daemons: list[Daemon] = []

    def close(self) -> None:
        try:
            while self._daemons:
                self._daemons.pop().close()
        finally:
            self.processes.close()
            shutil.rmtree(self.dir)

    def _installed(self, name: str) -> Path:
        (path,) = self.paths.stage.rglob(name)
        return path

    def _write(self, name: str, text: str) -> Path:
        path = self.dir / name
        path.parent.mkdir(exist_ok=True)
        path.parent.chmod(0o755)
        path.write_text(text)
        path.chmod(0o644)
        return path

    def _in_namespace(self, binds: dict[str, Path]) -> list[Word]:
        entries = "".join(f"{name}:x:{u.uid}:{u.gid}::/:/bin/false\n" for name, u in USERS.items())
        passwd = self._write("passwd", entries + Path("/etc/passwd").read_text())
        words: list[Word] = ["unshare", "--mount", "sh", "-ec", BIND_AND_RUN, "sh"]
        for target, source in {"/etc/passwd": passwd, **binds}.items():
            words += [source, target]
        return [*words, "--"]

    def start(self) -> None:
        stock = ElementTree.parse(f"/usr/share/dbus-1/{self.kind}.conf").getroot()
        parts = [f"<type>{self.kind}</type><listen>{self.address}</listen><auth>EXTERNAL</auth>"]
        parts += [ElementTree.tostring(part, "unicode") for part in stock.findall("policy")]
        launcher: list[Word] = []
        if self.kind == "system":
            polkit_policy = "/usr/share/dbus-1/system.d/org.freedesktop.PolicyKit1.conf"
            for policy in polkit_policy, self._installed(f"{NAME}.conf"):
                parts.append(f"<include>{policy}</include>")
            launcher = self._in_namespace({})
        config = self._write("bus.conf", f"<busconfig>{''.join(parts)}</busconfig>")
        self.process = self.processes.popen(
            *launcher, "dbus-daemon", "--nofork", "--nosyslog", f"--config-file={config}"
        )
        wait_until(self._accepts, "the bus's socket")

    def _accepts(self) -> bool:
        self.process.require_running()
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.socket)) == 0

    def start_polkit(self, rule: str = "") -> Process:
        """`rule` is the body of a function of `action` and `subject`."""
        actions = self._installed("org.usnic.manager1.policy")
        script = f"polkit.addRule(function(action, subject) {{ {rule} }});"
        rules = self._write("rules/test.rules", script).parent
        binds = {
            "/usr/share/polkit-1/actions": actions.parent,
            "/usr/share/polkit-1/rules.d": self._write("no-rules/empty", "").parent,
            "/etc/polkit-1/rules.d": rules,
        }
        command = [*self._in_namespace(binds), "/usr/lib/polkit-1/polkitd"]
        # polkitd hangs with a sanitizer preloaded.
        polkit = self.processes.popen(*command, env={**self.env, "LD_PRELOAD": None})
        self.wait_for_name("org.freedesktop.PolicyKit1", polkit)
        return polkit

    def start_daemon(self, *arguments: Word, wait: bool = True) -> Daemon:
        user = USERS["usnic"] if self.kind == "system" else CURRENT_USER
        daemon = Daemon(self.paths, "--bus", self.kind, *arguments, user=user)
        self._daemons.append(daemon)
        daemon.env.update(self.env)
        daemon.start()
        if wait:
            self.wait_for_name(NAME, daemon.process)
        return daemon

    def wait_for_name(self, name: str, owner: Process) -> None:
        def is_owned() -> bool:
            owner.require_running()
            return "true" in self.busctl("call", *DRIVER, "NameHasOwner", "s", name).stdout

        wait_until(is_owned, f"{name} on the bus")

    def busctl(self, *words: Word, **options: Any) -> Result:
        return self.processes.run("busctl", f"--address={self.address}", *words, **options)

    def call(self, *words: Word, path: str = PATH, interface: str = NAME, **options: Any) -> Any:
        """busctl call: the method, its signature and its arguments. Gives the list of results."""
        result = self.busctl("--json=short", "call", NAME, path, interface, *words, **options)
        return plain(json.loads(result.stdout)) if result.stdout else []

    def refusal(self, method: str, *words: Word, path: str = PATH, **options: Any) -> str:
        """ "NAME: sentence", from dbus-send, since busctl does not print an error's name."""
        method = method if "." in method else f"{NAME}.{method}"
        command = ["dbus-send", f"--bus={self.address}", "--print-reply", f"--dest={NAME}"]
        result = self.processes.run(*command, path, method, *words, check=False, **options)
        assert result.returncode == 1, result
        return result.stderr.strip().removeprefix("Error ")

    def properties(self, path: str, **options: Any) -> Any:
        return self.call("GetAll", "s", "", path=path, interface=PROPERTIES, **options)[0]

    def pages(self, *words: Word, limit: int = 0, **options: Any) -> Iterator[Any]:
        """Call List or Dump, with all its arguments but the limit, and follow the cursor."""
        page, cursor = self.call(*words, limit, **options)
        yield page
        while cursor:
            page, cursor = self.call("ListMore", "tu", cursor, limit, **options)
            yield page

    def objects(self, kind: str, *filters: Word, details: bool = False, **options: Any) -> Any:
        """Properties by path."""
        words: list[Word] = ["List", "sa{ss}bu", kind, len(filters) // 2, *filters, int(details)]
        return {path: fields for page in self.pages(*words, **options) for path, fields in page}

    def subscribe(self, user: User = CURRENT_USER) -> "Listener":
        listener = Listener(self, user)
        assert listener.call("Subscribe") == "ok"
        return listener


# Calls each method that it is sent, and prints the outcome, and every signal, as JSON lines.
LISTENER = f"""
import json, sys
from gi.repository import Gio, GLib

def say(*words):
    print(json.dumps(words), flush=True)

def on_line(*_):
    try:
        method = sys.stdin.readline().strip() or loop.quit()
        bus.call_sync("{NAME}", "{PATH}", "{NAME}", method, None, None, 0, -1, None)
        GLib.idle_add(say, "", "ok")
    except GLib.Error as error:
        GLib.idle_add(say, "", error.message)
    return True

flags = Gio.DBusConnectionFlags
bus = Gio.DBusConnection.new_for_address_sync(
    sys.argv[1], flags.AUTHENTICATION_CLIENT | flags.MESSAGE_BUS_CONNECTION, None, None
)
bus.signal_subscribe(None, None, None, "{PATH}", None, 0, lambda *a: say(a[4], *a[5].unpack()))
loop = GLib.MainLoop()
GLib.io_add_watch(0, 0, GLib.IO_IN, on_line)
loop.run()
"""


class Listener:
    """A GLib client that stays on the bus, and asks it for all of the manager's signals."""

    def __init__(self, bus: Bus, user: User = CURRENT_USER) -> None:
        command = (os.path.realpath("/proc/self/exe"), "-c", LISTENER, bus.address)
        self.process = bus.processes.popen(*command, user=user, interactive=True)

    def _lines(self) -> list[Any]:
        self.process.require_running()
        return [json.loads(line) for line in self.process.stdout.split("\n")[:-1]]

    def call(self, method: str) -> Any:
        def outcomes() -> list[str]:
            return [line[1] for line in self._lines() if not line[0]]

        before = len(outcomes())
        self.process.send(f"{method}\n")
        return wait_until(lambda: outcomes()[before:], f"the reply to {method}")[0]

    def signals(self, *members: str) -> list[Any]:
        """Those so far, each as its name and its arguments."""
        return [line for line in self._lines() if line[0] in (members or line[:1]) and line[0]]

    def wait_for(self, member: str, path: str) -> Any:
        def found() -> list[Any]:
            return [signal for signal in self.signals(member) if path in signal]

        return wait_until(found, f"{member} for {path}")[0]
