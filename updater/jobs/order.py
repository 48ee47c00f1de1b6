"""What a run is asked to do."""

from dataclasses import dataclass

from updater.load.options import LoadOptions


@dataclass(frozen=True)
class Order:
    """The steps of one run; `load` is None for a roll alone."""

    load: LoadOptions | None
    roll: bool
    force_roll: bool = False
    take_over: bool = False

    @property
    def dry_run(self) -> bool:
        return self.load is not None and self.load.dry_run
