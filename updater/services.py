"""The servers that the settings name, connected on first use and passed to whoever needs them."""

import contextlib
import time
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from updater.clock import Clock
from updater.compare.profile import Profile, table_profile
from updater.compare.sides import open_query
from updater.database.connection import Connection
from updater.database.query import Query
from updater.errors import ServiceError, UsageError
from updater.exports.datasets import Dataset, find_dataset
from updater.geokrety.profile import geokrety_profile
from updater.manifest.engine_store import EngineStore
from updater.manifest.history import History
from updater.search.engine import Engine
from updater.settings import Settings
from updater.settings.model import GEOKRETY
from updater.urls import public_url

# Redis's client is slow to import, and `compare`, `repair` and `init` never need it.
if TYPE_CHECKING:
    from redis import Redis

    from updater.cases.store import CaseStore
    from updater.logs.outbox import Outbox

_REDIS_OWNER = "updater:environment"
_REDIS_ALIAS = "updater:alias"
_MAX_REDIS_WAIT_SECONDS = 30


def profile_for(settings: Settings, dataset: Dataset) -> Profile:
    return (geokrety_profile if settings.es_index == GEOKRETY else table_profile)(settings, dataset)


class Services:
    def __init__(self, settings: Settings, clock: Clock = time.time, *, timeout: float | None = None) -> None:
        """With a `timeout`, each request gets that long and is not tried again: for people who wait for an answer."""
        self.settings = settings
        self.clock = clock
        self._quick_timeout = timeout
        self._shared: dict[str, Profile] = {}
        self.timeout = min(timeout or settings.es_timeout_seconds, settings.es_timeout_seconds)

    @cached_property
    def engine(self) -> Engine:
        engine = Engine(self.settings)
        return engine.with_timeout(self._quick_timeout) if self._quick_timeout else engine

    @cached_property
    def redis(self) -> "Redis":
        from redis import Redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        if not self.settings.redis_url:
            raise UsageError("This needs Redis; set REDIS_URL.")
        timeout = min(self.timeout, _MAX_REDIS_WAIT_SECONDS)
        try:
            # No retries: a script whose reply was lost would count twice.
            redis = Redis.from_url(
                self.settings.redis_url,
                decode_responses=True,
                socket_timeout=timeout,
                socket_connect_timeout=min(timeout, 5),
                retry=Retry(NoBackoff(), 0),
            )
            # Connects to nothing. An unknown option would otherwise show only at the first command.
            redis.connection_pool.connection_class(**redis.connection_pool.connection_kwargs)
        except (ValueError, TypeError):
            raise UsageError("REDIS_URL has an option that is not valid; check what follows its `?`") from None
        return redis

    @property
    def profile(self) -> Profile:
        """From the latest job's reading of the dataset, which the services of one process share."""
        if "profile" not in self._shared:
            self.use(find_dataset(self.settings.es_index, self.settings.mappings_dir))
        return self._shared["profile"]

    def use(self, dataset: Dataset) -> None:
        self._shared["profile"] = profile_for(self.settings, dataset)

    def with_timeout(self, seconds: float) -> "Services":
        """Connections of their own, which give up soon. The caller closes them."""
        quick = Services(self.settings, self.clock, timeout=seconds)
        quick._shared = self._shared
        return quick

    def query(self) -> contextlib.AbstractContextManager[tuple[Connection, Query]]:
        """Connects to the database, and tries the dataset's query with no rows."""
        return open_query(self.profile, self.settings, self.timeout)

    @property
    def cases(self) -> "CaseStore":
        from updater.cases.store import CaseStore

        return CaseStore(self.redis, self.profile, self.clock)

    @property
    def outbox(self) -> "Outbox":
        from updater.logs.outbox import Outbox

        return Outbox(self.redis, self.settings.log_outbox_limit)

    @property
    def manifest(self) -> EngineStore:
        return EngineStore(self.engine, self.settings.environment)

    @property
    def history(self) -> History:
        return History(self.manifest, self.profile.scope)

    @contextlib.contextmanager
    def explaining_redis(self) -> Iterator[None]:
        from redis import RedisError

        try:
            yield
        except RedisError as error:
            raise ServiceError(
                f"Redis at {public_url(self.settings.redis_url)} failed: {str(error).rstrip('.')}. "
                "Check that it is running, and REDIS_URL."
            ) from None

    def check_redis_owner(self) -> None:
        settings = self.settings
        if (owner := self.redis.get(_REDIS_OWNER)) not in (None, settings.environment):
            clash = f"belongs to the environment {owner!r}, and this is {settings.environment!r}"
        elif self.profile.redis_names and (alias := self._alias_of_cases()) not in (None, settings.alias):
            clash = f"holds the cases of the alias {alias}, and this is {settings.alias}"
        else:
            return
        raise UsageError(
            f"The Redis database {public_url(settings.redis_url)} {clash}; nothing was changed. Give it a database of "
            "its own in REDIS_URL, or take this one over on purpose with `updater run --take-over`."
        )

    def adopt_redis(self, *, take_over: bool = False, for_cases: bool = False) -> None:
        if not take_over:
            self.check_redis_owner()
        self.redis.set(_REDIS_OWNER, self.settings.environment, nx=not take_over)
        if self.profile.redis_names and (for_cases or take_over):
            self.redis.set(_REDIS_ALIAS, self.settings.alias, nx=not take_over)
        self.check_redis_owner()

    def _alias_of_cases(self) -> str | None:
        if alias := self.redis.get(_REDIS_ALIAS):
            return str(alias)
        # The first format has no such key, but its last roll names its index.
        roll = self.cases.last_roll()
        return roll.index.rpartition("_")[0] if roll else None

    def close(self) -> None:
        for name in ("engine", "redis"):
            if name in vars(self):
                getattr(self, name).close()
