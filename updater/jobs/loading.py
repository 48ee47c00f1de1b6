"""The load as one step of a job, with what its dataset adds to it."""

from updater.exports.datasets import Dataset
from updater.jobs.turn import Turn
from updater.load.announcements import announce_load
from updater.load.guard import GuardRules
from updater.load.loader import Fingerprinting, Loader
from updater.load.options import LoadOptions
from updater.load.result import LoadResult
from updater.progress import Progress
from updater.services import Services


def load_export(
    services: Services, dataset: Dataset, turn: Turn, options: LoadOptions, progress: Progress
) -> LoadResult:
    hooks = services.hooks
    fields = hooks.fingerprinting_fields
    started = services.clock()
    result = Loader(
        services.engine,
        turn.lease,
        turn.journal,
        services.settings,
        dataset,
        Fingerprinting(fields, hooks.add_fingerprint) if fields else None,
        options,
        progress,
        services.clock,
        GuardRules(has_stable_ids=hooks.has_stable_ids, fields=hooks.guarded_fields),
    ).run()
    announce_load(result, dataset.name, services.clock() - started)
    return result
