"""Usage: without_tcx.py COMMAND...

Runs the command as if on Linux before 6.6: making a BPF link fails with EINVAL. Needs root.
"""

import ctypes
import errno
import os
import platform
import struct
import sys

BPF_CALLS = {"x86_64": 321, "aarch64": 280, "riscv64": 280, "ppc64le": 361}
BPF_LINK_CREATE = 28
LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
CALL_OFFSET, ARGUMENT_OFFSET = 0, 16
FAIL, ALLOW = 0x00050000, 0x7FFF0000
PR_SET_SECCOMP, SECCOMP_MODE_FILTER = 22, 2


def main(command: list[str]) -> None:
    steps = [
        (LOAD, 0, 0, CALL_OFFSET),
        (JUMP_IF_EQUAL, 0, 3, BPF_CALLS[platform.machine()]),
        (LOAD, 0, 0, ARGUMENT_OFFSET),
        (JUMP_IF_EQUAL, 0, 1, BPF_LINK_CREATE),
        (RETURN, 0, 0, FAIL | errno.EINVAL),
        (RETURN, 0, 0, ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program):
        raise OSError(ctypes.get_errno(), "prctl")
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(sys.argv[1:])
