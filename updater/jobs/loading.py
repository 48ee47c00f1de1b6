"""The load as one step of a job, with what its dataset adds to it."""

from updater.exports.datasets import Dataset
from updater.geokrety.comparison import Comparison
from updater.jobs.turn import Turn
from updater.load.announcements import announce_load
from updater.load.loader import Fingerprinting, Loader
from updater.load.options import LoadOptions
from updater.load.result import LoadResult
from updater.progress import Progress
from updater.services import Services
from updater.settings.model import GEOKRETY


def load_export(
    services: Services, dataset: Dataset, turn: Turn, options: LoadOptions, progress: Progress
) -> LoadResult:
    settings = services.settings
    comparison = Comparison(settings.gkm_compare_fields)
    fingerprinting = Fingerprinting(comparison.fields, comparison.add_fingerprint) if dataset.name == GEOKRETY else None
    started = services.clock()
    result = Loader(
        services.engine, turn.lease, turn.journal, settings, dataset, fingerprinting, options, progress, services.clock
    ).run()
    announce_load(result, dataset.name, services.clock() - started)
    return result
