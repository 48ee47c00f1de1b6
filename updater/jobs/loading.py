"""The load as one step of a job, with what its dataset adds to it."""

from updater.exports.datasets import Dataset
from updater.geokrety.comparison import Comparison
from updater.jobs.turn import Turn
from updater.load.announcements import announce_load
from updater.load.guard import GuardRules
from updater.load.loader import Fingerprinting, Loader
from updater.load.options import LoadOptions
from updater.load.result import LoadResult
from updater.progress import Progress
from updater.services import Services
from updater.settings.model import GEOKRETY


def load_export(
    services: Services, dataset: Dataset, turn: Turn, options: LoadOptions, progress: Progress
) -> LoadResult:
    fingerprinting, guard = None, GuardRules()
    if dataset.name == GEOKRETY:
        comparison = Comparison(services.settings.gkm_compare_fields)
        fingerprinting = Fingerprinting(comparison.fields, comparison.add_fingerprint)
        guard = GuardRules(has_stable_ids=True, fields=set(comparison.fields) - {"ownerName"})
    started = services.clock()
    result = Loader(
        services.engine,
        turn.lease,
        turn.journal,
        services.settings,
        dataset,
        fingerprinting,
        options,
        progress,
        services.clock,
        guard,
    ).run()
    announce_load(result, dataset.name, services.clock() - started)
    return result
