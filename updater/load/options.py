"""What the caller decides about one load."""

from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class LoadOptions:
    force: bool = False
    accept_drop: bool = False
    dry_run: bool = False


@dataclass(frozen=True)
class GuardRules:
    # Whether losing most ids is refused even before a load has shown that ids last.
    has_stable_ids: bool = False
    # The fields whose loss is refused; losing another only warns. None means all.
    fields: Collection[str] | None = None
