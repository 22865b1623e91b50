"""What ./bootstrap does before it installs or builds anything."""

import shutil

from support import ordinary_user
from support.paths import SOURCE_DIR


def test_interop_without_root_fails_instead_of_skipping(processes, runtime_dir):
    script = shutil.copy(SOURCE_DIR / "bootstrap", runtime_dir)
    # With these programs alone, it could install nothing if it did go on.
    for name in "dirname", "rm":
        (runtime_dir / name).symlink_to(shutil.which(name))
    command = "env", f"PATH={runtime_dir}", script, "interop"
    result = processes.run(*command, user=ordinary_user(), check=False)
    assert result.returncode == 1 and "sudo ./bootstrap interop" in result.stderr
    assert result.stdout == "0 passed, 1 failed, 0 skipped\n"
