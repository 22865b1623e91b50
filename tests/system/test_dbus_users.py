"""Several users on a system bus with the installed policies: what each may see and change."""

import configparser
import os
import signal
from contextlib import ExitStack, closing

import pytest

from support import CURRENT_USER, wait_until
from support.bus import DRIVER, NAME, OBJECT_MANAGER, PATH, PROPERTIES, USERS, Bus
from support.netlink import Context

pytestmark = pytest.mark.root

ALICE, BOB, USNIC = USERS["alice"], USERS["bob"], USERS["usnic"]
DENIED = "org.freedesktop.DBus.Error.AccessDenied"
CHALLENGED = "org.freedesktop.DBus.Error.InteractiveAuthorizationRequired"
KEYS = {"Rkey", "Lkey", "Iova"}


@pytest.fixture
def bus(paths):
    with closing(Bus(paths, "system")) as made:
        made.start()
        yield made


@pytest.fixture
def daemon(bus):
    return bus.start_daemon()


@pytest.fixture
def open_as(daemon):
    with ExitStack() as stack:

        def open_context(user):
            os.seteuid(user.uid)
            try:
                return stack.enter_context(closing(Context(daemon.socket)))
            finally:
                os.seteuid(0)

        yield open_context


def make_qp(context):
    lqpn = context.create_qp()["lqpn"]
    context.call("qp_set", lqpn=lqpn, qp_mask=0x39, qp_state=1, access=7, pkey_index=0, port=1)
    return lqpn


def make_mr(context):
    reply = context.call("mr_new", pdn=context.pdn, iova=1 << 40, mr_length=4096, access=1)
    return f"{PATH}/mr/{reply['mrn']}"


def state_of(bus, lqpn):
    return bus.properties(f"{PATH}/qp/{lqpn}")["State"]


@pytest.mark.parametrize("user, trusted", [(ALICE, True), (CURRENT_USER, True), (BOB, False)])
def test_secrets_and_details_go_to_owner_and_root(bus, open_as, user, trusted):
    context = open_as(ALICE)
    mr, qp = make_mr(context), f"{PATH}/qp/{make_qp(context)}"
    dump = {path: fields for page in bus.pages("Dump", "u", user=user) for path, fields in page}
    for path, private in (mr, KEYS), (qp, {"Sq", "Rq"}), (f"{PATH}/vf/0_0", {"Slots"}):
        listed = bus.objects(path.split("/")[-2], details=True, user=user)
        for fields in bus.properties(path, user=user), listed[path], dump[path]:
            assert fields["Uid"] == ALICE.uid
            assert private & fields.keys() == (private if trusted else set())
    assert (qp.replace("/qp/", "/qpstat/") in dump) == trusted
    assert bool(bus.objects("mr", "iova", 1 << 40, user=user)) == trusted
    assert (f'pid="{os.getpid()}"' in bus.call("GetMetrics", user=user)[0]) == trusted
    (managed,) = bus.call("GetManagedObjects", interface=OBJECT_MANAGER, user=user)
    assert "Slots" not in managed[f"{PATH}/vf/0_0"][f"{NAME}.Vf"]
    if trusted:
        got = bus.call("Get", "ss", "", "Iova", path=mr, interface=PROPERTIES, user=user)
        assert got == [1 << 40]
    else:
        refusal = bus.refusal(f"{PROPERTIES}.Get", "string:", "string:Iova", path=mr, user=user)
        assert refusal == f"{DENIED}: Iova is for the mr's owner and root alone"


def test_a_cursor_is_of_no_use_to_another_user(bus, daemon):
    _, cursor = bus.call("Dump", "u", 1)
    assert "NoSuchCursor" in bus.refusal("ListMore", f"uint64:{cursor}", "uint32:0", user=BOB)
    assert bus.call("ListMore", "tu", cursor, 0)[0]


def test_signals_go_to_owner_and_root(bus, open_as):
    alice, root, bob = (bus.subscribe(user) for user in (ALICE, CURRENT_USER, BOB))
    context = open_as(ALICE)
    mr = make_mr(context)
    make_qp(context)
    for listener in alice, root:
        assert KEYS <= listener.wait_for("ObjectCreated", mr)[3].keys()
    bob.wait_for("ObjectCreated", make_mr(open_as(BOB)))
    assert {s[3]["Uid"] for s in bob.signals("ObjectCreated", "StateChanged")} == {BOB.uid}
    assert "Slots" not in bob.wait_for("InterfacesAdded", f"{PATH}/vf/0_0")[2][f"{NAME}.Vf"]


def test_the_bus_policy_lets_the_daemon_pace_a_subscriber(bus, open_as):
    listener = bus.subscribe(ALICE)
    context = open_as(ALICE)
    made = [context.call("pd_new")["pdn"] for _ in range(600)]
    listener.wait_for("ObjectCreated", f"{PATH}/pd/{made[-1]}")
    assert "Rejected" not in bus.process.stderr


def test_without_polkit_administrators_and_owners_make_changes(bus, open_as):
    context = open_as(ALICE)
    for user in ALICE, USNIC, CURRENT_USER:
        lqpn = make_qp(context)
        assert bus.refusal("FailQp", f"uint32:{lqpn}", user=BOB) == (
            f"{DENIED}: without polkit, only root and the daemon's user may fail another user's QP"
        )
        assert state_of(bus, lqpn) == "INIT"
        bus.call("FailQp", "u", lqpn, user=user)
        assert state_of(bus, lqpn) == "ERR"
    assert bus.refusal("DeleteDevice", "string:usnic0", user=ALICE).startswith(DENIED)
    bus.call("AddDevice", "sa{sv}", "extra", 0, user=USNIC)


def test_by_default_polkit_lets_users_fail_only_their_own_qps(bus, open_as):
    bus.start_polkit()
    lqpn = make_qp(open_as(ALICE))
    assert bus.refusal("FailQp", f"uint32:{lqpn}", user=BOB) == (
        f"{CHALLENGED}: user {BOB.uid} must authenticate to fail another user's QP"
        " (polkit action org.usnic.manager1.fail-any-qp)"
    )
    assert bus.refusal("DeleteDevice", "string:usnic0", user=ALICE).startswith(CHALLENGED)
    for method in "AddDevice", "SetDevice":
        with pytest.raises(AssertionError, match="must authenticate to manage devices"):
            bus.call(method, "sa{sv}", "usnic0", 0, user=ALICE)
    assert state_of(bus, lqpn) == "INIT"
    bus.call("FailQp", "u", lqpn, user=ALICE)
    assert state_of(bus, lqpn) == "ERR"


def test_polkit_rules_grant_and_deny(bus, open_as):
    bus.start_polkit('return subject.user == "bob" ? polkit.Result.YES : polkit.Result.NO;')
    context = open_as(ALICE)
    lqpn = make_qp(context)
    assert bus.refusal("FailQp", f"uint32:{lqpn}", user=ALICE) == (
        f"{DENIED}: user {ALICE.uid} may not fail their own QP"
        " (polkit action org.usnic.manager1.fail-own-qp)"
    )
    bus.call("FailQp", "u", lqpn, user=BOB)
    assert context.next_notice()["lqpn"] == lqpn
    (path,) = bus.call("AddDevice", "sa{sv}", "extra", 1, "MaxVf", "u", 3, user=BOB)
    assert bus.properties(path)["MaxVf"] == 3
    bus.call("DeleteDevice", "s", "extra", user=BOB)
    assert path not in bus.objects("dev")


def test_a_stopped_polkit_holds_up_only_the_changes_that_need_it(bus, open_as):
    polkit = bus.start_polkit()
    context = open_as(ALICE)
    lqpn = make_qp(context)
    polkit.send_signal(signal.SIGSTOP)
    command = ("busctl", f"--address={bus.address}", "call", NAME, PATH, NAME, "FailQp", "u", lqpn)
    callers = [bus.processes.popen(*command, user=ALICE) for _ in range(9)]
    (refused,) = wait_until(lambda: [c for c in callers if c.poll()], "one to be refused")
    assert "8 changes are already waiting for polkit" in refused.stderr
    callers.remove(refused)
    callers.pop().kill()
    assert state_of(bus, lqpn) == "INIT"
    context.call("qp_del", lqpn=lqpn)
    polkit.send_signal(signal.SIGCONT)
    for caller in callers:
        assert str(lqpn) in caller.wait(check=False).stderr.partition("there is no")[2]


def test_those_who_may_not_connect_may_not_call(bus):
    config = bus.dir / "usnicd.conf"
    config.write_text(f"[access]\nusers = {ALICE.uid}\n")
    config.chmod(0o644)
    bus.start_daemon("--config", config)
    assert bus.objects("dev", user=ALICE)
    assert bus.refusal("GetMetrics", user=BOB).startswith(f"{DENIED}: user {BOB.uid} ")


def test_an_ordinary_user_cannot_take_the_name(bus):
    result = bus.busctl("call", *DRIVER, "RequestName", "su", NAME, 0, user=BOB, check=False)
    assert "Access denied" in result.stderr


def test_activation_names_an_installed_unit(paths):
    (path,) = paths.stage.rglob(f"dbus-1/system-services/{NAME}.service")
    parser = configparser.ConfigParser()
    parser.read(path)
    assert parser["D-BUS Service"]["Name"] == NAME
    assert list(paths.stage.rglob(f"systemd/system/{parser['D-BUS Service']['SystemdService']}"))
