"""The view of /sys/class/infiniband and /dev/infiniband, as stock tools see it."""

import ipaddress
import json
import os
import re
import sys
from pathlib import Path

import pytest

from support.perftest import run_pair

ROOTS = ["/sys/class/infiniband", "/sys/class/infiniband_verbs", "/dev/infiniband"]
DEVICE = "/sys/class/infiniband/usnic0"
PORT = f"{DEVICE}/ports/1"


def shell(daemon, script, **options):
    return daemon.run("bash", "-ec", script, **options).stdout


def contents(daemon, directory):
    lines = shell(daemon, f"cd {directory}; grep -r .").splitlines()
    return dict(line.split(":", 1) for line in lines)


def test_stock_tools(daemon, each_user):
    script = f"""
        ls {" ".join(ROOTS)} | xargs
        cat {PORT}/state /sys/class/infiniband_verbs/uverbs0/ibdev
        stat -c '%A %F' /dev/infiniband/uverbs0 {PORT} {PORT}/rate {DEVICE}/device/net/lo
        realpath /sys/class/infiniband_verbs/uverbs0/device
        cat {DEVICE}/device/net/lo/ifindex
        find /sys/class/infiniband -name link_layer -execdir cat {{}} +
        echo /sys/class/infiniband/*/ports/*
        cd {PORT}/pkeys; env pwd -P; ls; cat <../phys_state
        ls -lR {" ".join(ROOTS)} >/dev/null
    """
    result = daemon.run("bash", "-ec", script)
    assert result.stderr == ""
    assert result.stdout.splitlines() == [
        "/dev/infiniband: rdma_cm uverbs0 /sys/class/infiniband: usnic0 "
        "/sys/class/infiniband_verbs: abi_version uverbs0",
        "4: ACTIVE",
        "usnic0",
        "crw-rw-rw- character special file",
        "dr-xr-xr-x directory",
        "-r--r--r-- regular file",
        "lrwxrwxrwx symbolic link",
        f"{DEVICE}/device",
        "1",
        "Ethernet",
        PORT,
        f"{PORT}/pkeys",
        "0",
        "5: LinkUp",
    ]


def test_python_cp_and_find_see_the_same_tree(daemon, tmp_path):
    walk = f"import os; [print(d + '/' + f) for d, _, fs, _ in os.fwalk('{PORT}') for f in fs]"
    walked = daemon.run(sys.executable, "-c", walk).stdout.split()
    assert sorted(walked) == sorted(daemon.run("find", PORT, "-type", "f").stdout.split())
    daemon.run("cp", "-r", "--no-preserve=mode", PORT, tmp_path / "copy")
    files = [file for file in (tmp_path / "copy").rglob("*") if file.is_file()]
    copied = {str(file.relative_to(tmp_path / "copy")): file.read_text() for file in files}
    assert copied == {name: f"{text}\n" for name, text in contents(daemon, PORT).items()}
    assert len(copied) == len(walked)


def test_the_files_agree_with_the_verbs(daemon):
    files = contents(daemon, DEVICE)
    info = daemon.run("ibv_devinfo", "-v").stdout
    said = dict(re.findall(r"^\t+(\w+):\t+(.*)", info, re.M))
    for name in "node_guid", "sys_image_guid", "fw_ver", "board_id":
        assert files[name] == said[name]
    assert int(files["device/vendor"], 16) == int(said["vendor_id"], 16)
    assert int(files["device/device"], 16) == int(said["vendor_part_id"])
    assert files["ports/1/cap_mask"] == said["port_cap_flags"]
    assert files["ports/1/rate"] == "100 Gb/sec (4X EDR)"
    assert (said["active_width"], said["active_speed"]) == ("4X (2)", "25.0 Gbps (32)")
    assert int(files["device/local_cpus"].replace(",", ""), 16) >> max(os.sched_getaffinity(0))

    gids = dict(re.findall(r"GID\[ *(\d+)\]:\s+(\S+), RoCE v2", info))
    assert len(gids) >= 2
    for index in map(str, range(int(said["gid_tbl_len"]))):
        gid = ipaddress.ip_address(files[f"ports/1/gids/{index}"])
        assert gid == ipaddress.ip_address(gids.get(index, "::"))
        kind = files.get(f"ports/1/gid_attrs/types/{index}")
        assert kind == ("RoCE v2" if index in gids else None)
    netdevs = {files[f"ports/1/gid_attrs/ndevs/{index}"] for index in gids}
    assert sorted(netdevs) == daemon.run("ls", f"{DEVICE}/device/net").stdout.split()


def test_a_running_program_sees_counters_move_and_devices_come_and_go(daemon):
    reader = daemon.popen("bash", interactive=True)

    def ask(command):
        before = reader.stdout
        reader.send(f"{command}; echo end {len(before)}\n")
        reader.wait_for_output(f"end {len(before)}\n")
        return reader.stdout[len(before) :].split()[:-2]

    words = f"echo $(<{PORT}/counters/port_rcv_data)"
    assert ask(words) == ["0"]
    run_pair(daemon.popen, ["ibv_rc_pingpong", "-g", 1, "-n", 10, "-s", 400])
    assert ask(words) == [str(2 * 10 * 400 // 4)]
    (stat,) = daemon.json("stat", "show")
    counters = contents(daemon, f"{PORT}/hw_counters")
    assert counters.pop("lifespan") == "0" and counters["rdma_sends"] == "20"
    assert counters == {name: str(stat[name]) for name in counters}

    daemon.ctl("dev", "add", "second")
    assert ask("cd /sys/class/infiniband; echo *") == ["second", "usnic0"]
    assert ask("cd second; cat node_desc ports/1/counters/port_rcv_data") == ["second", "0"]
    assert shell(daemon, f"ls {ROOTS[0]}", flags=["--type", "roce"]) == "usnic0\n"
    daemon.ctl("dev", "del", "second")
    assert ask("test -e node_desc || echo gone; echo /sys/class/infiniband/*") == ["gone", DEVICE]
    daemon.stop()
    assert ask("ls /sys/class/infiniband && echo empty") == ["empty"]


REREAD = """
import ctypes, os, sys
libc = ctypes.CDLL(None)
libc.fopen.restype = ctypes.c_void_p
stream = ctypes.c_void_p(libc.fopen(sys.argv[1].encode(), b"r"))
line = ctypes.create_string_buffer(32)
one, other = os.open(sys.argv[1], os.O_RDONLY), os.open(sys.argv[1], os.O_RDONLY)
for round in "first", "second":
    libc.rewind(stream)
    libc.fgets(line, 32, stream)
    while libc.fgetc(stream) >= 0: pass
    print(int(os.read(one, 32)), int(os.pread(other, 32, 0)), int(line.value), round, flush=True)
    os.lseek(one, 0, os.SEEK_SET)
    sys.stdin.readline()
"""


def test_a_file_that_is_kept_open_is_read_afresh(daemon):
    file = f"{PORT}/hw_counters/rdma_sends"
    reader = daemon.popen(sys.executable, "-c", REREAD, file, interactive=True)
    reader.wait_for_output("first\n")
    run_pair(daemon.popen, ["ibv_rc_pingpong", "-g", 1, "-n", 10])
    reader.close_stdin()
    assert reader.wait().stdout == "0 0 0 first\n20 20 20 second\n"


OTHER_PATHS = """
import json, os, sys
os.chdir(sys.argv[1])
here = os.open(".", os.O_RDONLY)
def attempt(call, path):
    try:
        return repr(call(path))
    except OSError as error:
        return error.errno
calls = [
    os.listdir, os.readlink, os.path.realpath, lambda path: open(path).read(),
    lambda path: os.stat(path, dir_fd=here)[:3], lambda path: os.access(path, os.W_OK),
]
print(json.dumps({path: [attempt(call, path) for call in calls] for path in sys.argv[2:]}))
"""


def test_other_paths_are_as_they_were(daemon, processes, tmp_path):
    lookalike = tmp_path / DEVICE[1:]
    lookalike.mkdir(parents=True)
    (lookalike / "fw_ver").write_text("mine")
    (tmp_path / "infiniband").symlink_to(lookalike)
    paths = [lookalike, f"{DEVICE[1:]}/fw_ver", "infiniband", "infiniband/../usnic0/fw_ver", ""]
    paths += ["/sys/class/infiniband_mad", "/dev/infinibandx", "/sys/class", "/dev/null/infiniband"]
    paths += ["/sys/class/infiniband/absent", "/sys/" + "infiniband" * 60, "/" * 600 + "infiniband"]
    command = [sys.executable, "-c", OTHER_PATHS, tmp_path, *paths]
    assert json.loads(daemon.run(*command).stdout) == json.loads(processes.run(*command).stdout)

    shell(daemon, f"cd {tmp_path}; umask 027; echo made >infiniband.txt")
    assert (tmp_path / "infiniband.txt").stat().st_mode & 0o777 == 0o640


def test_nothing_shows_outside_or_on_disk(daemon):
    before = set(daemon.runtime_dir.iterdir())
    inside = daemon.popen(
        "bash", "-ec", f"cd {PORT}; exec 3<state; echo $$; read", interactive=True
    )
    inside.wait_for_output("\n")
    assert not os.path.exists(DEVICE)
    stand_in = os.readlink(f"/proc/{inside.stdout.strip()}/cwd")
    assert not Path(stand_in.removesuffix(f"{PORT} (deleted)")).exists()
    assert set(daemon.runtime_dir.iterdir()) == before


@pytest.mark.root
def test_a_hosts_own_devices_stay_within_reach(daemon, processes):
    script = """
        mount -t tmpfs none /sys/class
        mkdir -p /sys/class/infiniband/mlx5_0
        echo real >/sys/class/infiniband/mlx5_0/fw_ver
        usnicctl run -- sh -c 'cd /sys/class/infiniband; ls; cat mlx5_0/fw_ver usnic0/node_desc'
        ls /sys/class/infiniband
    """
    result = processes.run("unshare", "--mount", "sh", "-ec", script, env=daemon.env)
    assert result.stdout.split() == ["usnic0", "real", "usnic0", "mlx5_0"]


def test_a_program_built_with_asan_sees_the_view(daemon, processes, tmp_path):
    source = f"""
        #include <dirent.h>
        #include <stdio.h>
        int main(void) {{
            DIR *dir = opendir("{ROOTS[0]}");
            for (struct dirent *entry; (entry = readdir(dir));) puts(entry->d_name);
            return closedir(dir) || fclose(fopen("{PORT}/state", "r"));
        }}
    """
    program = tmp_path / "reader"
    build = ["cc", "-fsanitize=address", "-xc", "-", "-o", program]
    processes.run(*build, input=source, env={"LD_PRELOAD": None})
    assert daemon.run(program).stdout.split() == [".", "..", "usnic0"]
