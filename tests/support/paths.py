"""Where the programs under test are."""

import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

SOURCE_DIR = Path(__file__).resolve().parents[2]


def _setting(name: str) -> str:
    try:
        return os.environ[f"USNIC_TEST_{name}"]
    except KeyError:
        raise RuntimeError(f"USNIC_TEST_{name} is not set: run this through make") from None


@dataclass(frozen=True)
class Paths:
    """The build tree, and an installation staged from it."""

    build_dir: Path
    stage: Path

    @classmethod
    def from_environment(cls) -> "Paths":
        return cls(Path(_setting("BUILDDIR")), Path(_setting("STAGE")))

    def published(self, stage: Path) -> "Paths":
        """Copy the stage to where every user can run it: the checkout may be in a private home."""
        shutil.copytree(self.stage, stage, symlinks=True)
        for path in [stage, *stage.rglob("*")]:
            if path.is_dir():
                path.chmod(0o755)
        return replace(self, stage=stage)

    def _staged(self, directory: str) -> Path:
        return self.stage / _setting(directory).lstrip("/")

    @property
    def usnicd(self) -> Path:
        return self._staged("SBINDIR") / "usnicd"

    @property
    def usnicctl(self) -> Path:
        return self._staged("BINDIR") / "usnicctl"

    @property
    def libdir(self) -> Path:
        return self._staged("LIBDIR")

    @property
    def datadir(self) -> Path:
        return self._staged("DATADIR")

    @property
    def mandir(self) -> Path:
        return self._staged("MANDIR")

    @property
    def verbs_library(self) -> Path:
        return self.libdir / "usnic" / "libibverbs.so.1"

    def built(self, name: str) -> Path:
        """A program that is not installed, such as "tests/system/test_rc"."""
        path = self.build_dir / name
        if not path.is_file():
            raise FileNotFoundError(f"{name} was not built: is it in its folder's Makefile.inc?")
        return path
