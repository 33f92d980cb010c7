"""Where the sources, the build and the cached peers are."""

import hashlib
import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("OXBRIDGE_BUILD", ROOT / "build")).resolve()
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "oxbridge"


def binary(name: str) -> Path:
    """A program of the build, such as "oxbridge" or "tests/dump-store"."""
    path = BUILD / name
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not built: run scripts/test, or set OXBRIDGE_BUILD")
    return path


def cached(name: str, *pin_files: Path) -> Path:
    """The directory that `cached` in scripts/lib/common.sh filled for these pins."""
    key = hashlib.sha256(b"".join(path.read_bytes() for path in pin_files)).hexdigest()[:12]
    directory = CACHE / f"{name}-{key}"
    if not (directory / ".complete").exists():
        raise FileNotFoundError(f"{name} is not in {directory}: scripts/test installs it")
    return directory
