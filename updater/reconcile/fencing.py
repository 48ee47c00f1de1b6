"""Runs the Lua scripts that make every change to the roll's state, and only for the run that is still the latest."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any

import msgspec
from redis import Redis, ResponseError

from updater.clock import Clock
from updater.errors import LeaseLost, ServiceError
from updater.reconcile.hooks import default_hooks
from updater.reconcile.redis_keys import RedisKeys


@cache
def _source(name: str) -> str:
    return "\n".join(files(__package__).joinpath("scripts", f"{each}.lua").read_text() for each in ("shared", name))


@dataclass(frozen=True)
class Fence:
    """What the caller believes of Redis. A script changes nothing unless that still holds."""

    redis: Redis
    clock: Clock
    check_lease: Callable[[], None]
    latest_roll_id: str
    running_roll_id: str
    keys: RedisKeys = field(default_factory=lambda: default_hooks().redis_keys)
    # Counts a roll's scripts, as Redis does.
    steps: Iterator[int] | None = None

    def run(self, script: str, **script_input: object) -> Any:
        self.check_lease()
        given = map(msgspec.json.encode, (script_input, self.keys))
        step = next(self.steps) if self.steps else ""
        arguments = (self.latest_roll_id, self.running_roll_id, int(self.clock()), *given, step)
        try:
            return self.redis.register_script(_source(script))(args=arguments)
        except ResponseError as error:
            if "REWOUND" in str(error):
                raise ServiceError(
                    "Redis lost some of this roll's writes, as it may in a failover. Run it again."
                ) from None
            if "SUPERSEDED" not in str(error):
                raise
            raise LeaseLost("Another roll began, or Redis was emptied, while this run worked. Run it again.") from None
