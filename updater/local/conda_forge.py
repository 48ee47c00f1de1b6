"""Downloads from conda-forge in a child process, and passes on its progress and its failure."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from updater.errors import ServiceError
from updater.progress import Progress

_INSTALLER = Path(__file__).with_name("installer.py")


def download(name: str, specs: Sequence[str], prefix: Path, downloads: Path, progress: Progress) -> None:
    command = [sys.executable, "-P", str(_INSTALLER), name, str(prefix), str(downloads), *specs]
    failure = ""
    # Under root the programs are run by `nobody`, whom a strict umask would lock out.
    # In a session of its own, the child gets no Ctrl-C. It ends when its stdin is closed.
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, umask=0o022, start_new_session=True
    ) as child:
        for line in child.stdout or ():
            match json.loads(line):
                case ["begin", label, total]:
                    progress.begin(label, total)
                case ["advance", amount]:
                    progress.advance(amount)
                case ["failed", message]:
                    failure = message
    if child.returncode:
        cause = failure or f"the installer ended with code {child.returncode}."
        raise ServiceError(
            f"Could not install {', '.join(specs)} from conda-forge: {cause}\n"
            f"Check the network and the free space in {downloads.parent}, then try again; finished downloads are kept."
        )
