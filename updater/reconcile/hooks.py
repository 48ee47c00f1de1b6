"""What the roll, the monitor and the reports need to know of one dataset."""

from typing import Any

from updater.plugins import hooks_class
from updater.settings import Settings
from updater.words import Words


class Hooks:
    words = Words()
    is_loaded = True

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def check(self, services: Any) -> str:
        raise NotImplementedError


def hooks_for(settings: Settings) -> Hooks:
    hooks: Hooks = hooks_class(settings.es_index)(settings)
    return hooks
