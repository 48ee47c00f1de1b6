"""The hooks of a dataset that is described by its folder alone."""

from updater.exports.datasets import find_dataset
from updater.reconcile.hooks import Hooks
from updater.settings import Settings


class TableHooks(Hooks):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.is_loaded = find_dataset(settings.es_index, settings.mappings_dir).format != "none"
