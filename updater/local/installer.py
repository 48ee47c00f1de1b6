"""The calls to py-rattler. Run as a script, which reports on stdout in JSON lines.

py-rattler's native threads cannot be stopped, and one that calls into Python while the interpreter shuts down can crash
the process. So only this process loads it, and it ends with `os._exit`, which skips that shutdown.
"""

import asyncio
import json
import os
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import rattler
from rattler.install import InstallerReporter


def main(name: str, prefix: str, downloads: str, *specs: str) -> NoReturn:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        asyncio.run(_solve_and_install(name, specs, Path(prefix), Path(downloads)))
    except Exception as error:
        _report("failed", str(error).strip())
        os._exit(1)
    os._exit(0)


def _exit_with_parent() -> None:
    """The parent holds the prefix's lock, so nothing may be written once it has given up or died."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _report(*message: object) -> None:
    # One write for each line, since several threads report.
    with suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), f"{json.dumps(message)}\n".encode())


async def _solve_and_install(name: str, specs: Sequence[str], prefix: Path, downloads: Path) -> None:
    _report("begin", f"Looking up {name} on conda-forge", None)
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    sizes = {record.name.normalized: record.size or 0 for record in records}
    total = sum(sizes.values())
    _report("begin", f"Downloading {name} ({total / 1e6:.0f} MB, once)", total)
    counter = _ByteCounter(sizes)  # type: ignore[abstract]  # The other callbacks are meant to do nothing.
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False, reporter=counter)


class _ByteCounter(InstallerReporter):
    """Turns each package's running total into steps of one progress bar."""

    def __init__(self, sizes: dict[str, int]) -> None:
        self._sizes = sizes
        self._names: dict[int, str] = {}
        self._counted: dict[int, int] = {}

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        self._names[operation] = package_name
        return operation

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._count(download_idx, progress)

    def on_populate_cache_complete(self, cache_entry: int) -> None:
        self._count(cache_entry, self._sizes.get(self._names[cache_entry], 0))

    def _count(self, package: int, received: int) -> None:
        counted = self._counted.get(package, 0)
        if received > counted:
            self._counted[package] = received
            _report("advance", received - counted)


if __name__ == "__main__":
    main(*sys.argv[1:])
