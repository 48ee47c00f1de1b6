"""Install conda-forge packages into the cache folder, once."""

import hashlib
import shutil
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from updater.errors import UsageError
from updater.local.cache import cache_folder, make_folder
from updater.local.conda_forge import download
from updater.local.locks import is_locked, locked
from updater.progress import Progress


def install_packages(name: str, specs: Sequence[str], progress: Progress) -> Path:
    """Return a prefix that holds `specs`, with their programs in `bin`. Only the first call needs the network."""
    cache = cache_folder()
    digest = hashlib.sha256("\n".join(sorted(specs)).encode()).hexdigest()[:8]
    prefix = make_folder(cache / "programs") / f"{name}-{digest}"
    # Programs have their prefix written into them, so they cannot be installed aside and renamed when complete.
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    if find_spec("rattler") is None:
        raise UsageError("The local stack needs py-rattler. Install it with: pip install 'gkm-updater[local]'")
    lock = prefix.with_name(f"{prefix.name}.lock")
    if is_locked(lock):
        progress.begin(f"Waiting for another process to download {name}")
    with locked(lock):
        if not complete.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            download(name, specs, prefix, cache / "downloads", progress)
            complete.touch()
    return prefix
