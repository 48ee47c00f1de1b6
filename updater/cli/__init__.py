"""The command line. A module is imported when a command first names it, so that `--help` is quick."""

import importlib
from typing import TYPE_CHECKING

__all__ = ["accept", "causes", "compare", "demo", "diff", "init", "jobs", "kibana", "manifest", "repair", "reports"]

if TYPE_CHECKING:
    from . import accept, causes, compare, demo, diff, init, jobs, kibana, manifest, repair, reports
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(name)
        return importlib.import_module(f"{__name__}.{name}")
