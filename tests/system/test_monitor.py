"""`usnicctl monitor`, and the daemon's queue behind it."""

import json
import os
import signal
import time
from contextlib import ExitStack, closing

import pytest

from support import CURRENT_USER, netlink, ordinary_user, wait_until


@pytest.fixture
def monitor(daemon):
    def start(*words, user=CURRENT_USER):
        process = daemon.clients.popen("usnicctl", "monitor", *words, env=daemon.env, user=user)
        process.wait_for_output("\n")
        return process

    return start


def events(process):
    return [json.loads(line) for line in process.stdout.split("\n")[:-1]]


def test_a_programs_life(daemon, paths, monitor):
    started = time.time()
    everything, qps = monitor("-j"), monitor("qp")
    held = json.loads(daemon.run(paths.built("tests/system/holder")).stdout)
    everything.wait_for_output('"removed","time_us"')
    wait_until(lambda: events(everything)[-1].get("object") == "ctx", "the context to go")

    first, *rest = events(everything)
    assert first["event"] == "subscribed"
    assert all(started <= event["time_us"] / 1e6 <= time.time() for event in rest)
    assert {event["pid"] for event in rest} == {held["pid"]}
    made = sorted(["ctx", "pd", "cq", "mr", "vf", *["qp", "flow"] * 3])
    for kind in "created", "removed":
        assert sorted(event["object"] for event in rest if event["event"] == kind) == made
    assert [
        (event["event"], event.get("old_state"), event["state"])
        for event in rest
        if event["object"] == "qp" and event["lqpn"] == held["sender"]
    ] == [
        ("created", None, "RESET"),
        ("state", "RESET", "INIT"),
        ("state", "INIT", "RTR"),
        ("state", "RTR", "RTS"),
        ("removed", None, "RTS"),
    ]

    qps.wait_for_output(f"[REMOVED] qp link usnic0/1 lqpn {held['sender']} ")
    assert f"\n[STATE] qp old_state RTR link usnic0/1 lqpn {held['sender']} " in qps.stdout
    assert {line.split()[1] for line in qps.stdout.splitlines()[1:]} == {"qp"}


def test_a_slow_reader_is_told_how_many_it_lost(daemon, monitor):
    rounds = 10000
    with closing(netlink.Context(daemon.socket)) as context:
        slow = monitor("-j")
        slow.send_signal(signal.SIGSTOP)
        for _ in range(rounds):
            context.call("pd_del", pdn=context.call("pd_new")["pdn"])
        slow.send_signal(signal.SIGCONT)
        slow.wait_for_output('"lost"')
        context.call("cq_new", cqe=1)
        slow.wait_for_output('"cq"')
        _, *kept, lost, last = events(slow)
    assert (lost["event"], last["object"]) == ("lost", "cq")
    assert len(kept) + lost["lost"] == 2 * rounds
    assert [event["pdn"] - kept[0]["pdn"] for event in kept] == [i // 2 for i in range(len(kept))]


@pytest.mark.root
def test_a_user_hears_only_of_their_own_objects(daemon, monitor):
    user = ordinary_user()
    roots, users = monitor("-j", "ctx"), monitor("-j", "ctx", user=user)
    daemon.run("ibv_devinfo")
    daemon.run("ibv_devinfo", user=user)
    for process, expected in (roots, {0, user.uid}), (users, {user.uid}):
        process.wait_for_output(f'"uid":{user.uid}')
        assert {event["uid"] for event in events(process)[1:]} == expected


def test_it_ends_with_its_reader_or_its_daemon(daemon, monitor):
    piped = daemon.clients.run("sh", "-c", "usnicctl monitor | head -n 1", env=daemon.env)
    assert piped.stdout == "[SUBSCRIBED]\n"
    process = monitor()
    daemon.stop()
    result = process.wait(check=False)
    assert (result.returncode, result.stderr) == (1, "usnicctl: the daemon has gone\n")


def test_monitors_are_bounded_and_keep_to_themselves(daemon):
    with ExitStack() as stack:
        with pytest.raises(netlink.Refused, match="EBUSY: .* of its own"):
            stack.enter_context(closing(netlink.Context(daemon.socket))).call("monitor")
        for _ in range(32):
            client = stack.enter_context(closing(netlink.Client(daemon.socket)))
            client.post("monitor")
            assert client.receive()[0].fields()["event"] == 0
        with pytest.raises(netlink.Refused, match="EBUSY: .* no other command"):
            client.dump("dev")
        refused = daemon.ctl("monitor", check=False)
        assert f"user {os.geteuid()} already has the limit of 32 monitors" in refused.stderr
    wait_until(lambda: daemon.ctl("metrics", check=False).returncode == 0, "room for a reader")


def test_a_devices_life(daemon, monitor):
    process = monitor("-j", "dev")
    for words in ["add", "extra"], ["set", "extra", "vfs", 8], ["delete", "extra"]:
        daemon.ctl("dev", *words)
    wait_until(lambda: len(events(process)) == 4, "the events")
    assert [(event["event"], event["ifname"]) for event in events(process)[1:]] == [
        ("created", "extra"),
        ("port", "extra"),
        ("removed", "extra"),
    ]
