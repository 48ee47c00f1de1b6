"""The history of rolls, which the manifest keeps through a loss of Redis."""

from itertools import pairwise

from updater.reports.status import Json, recent_rolls
from updater.services import Services


def roll_history(services: Services, limit: int) -> list[Json]:
    """Oldest first. A roll with `casesLostBefore` began with an emptied Redis, so all that it found counts as new."""
    rolls = recent_rolls(services, limit + 1)
    for earlier, roll in pairwise([{}, *rolls]):
        # Earlier releases recorded neither the open cases nor how they changed.
        if (open_cases := roll.get("openCases")) is None:
            roll["casesLostBefore"] = False
        else:
            inherited = open_cases - roll["new"] + roll["healed"]
            roll["casesLostBefore"] = bool(earlier.get("openCases")) and not inherited
    return rolls[-limit:] if limit else []
