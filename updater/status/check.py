"""Tests each connection that the settings name, and changes nothing."""

import shlex
import shutil
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, TypeVar

import msgspec
from redis.exceptions import ClusterCrossSlotError, ClusterDownError, MovedError, ResponseError

from updater import http_client
from updater.background import in_background
from updater.compare.sides import open_sides
from updater.database.table import Table
from updater.errors import ExportRefused, ServiceError, UpdaterError, UsageError
from updater.exports.fetching import fetch_export
from updater.exports.records import Records, Rejection
from updater.logs.stream import check_stream, describe_retention
from updater.progress import Progress
from updater.search.aliases import read_alias
from updater.services import Services
from updater.settings.model import GEOKRETY
from updater.urls import public_url

Answer = TypeVar("Answer")

# Redis judges this as it does a roll's writes, but XX sets no key that is not there.
_EMPTY_WRITE = "return redis.call('SET', KEYS[1], '', 'XX')"


class Check(msgspec.Struct, rename="camel"):
    """A `warning` is ok, and leaves the exit code as it is."""

    name: str
    ok: bool
    message: str
    exit_code: int = 0
    warning: bool = False


class Probes:
    """Asks servers, and stops waiting after `seconds`, if given.

    A probe that still hangs is not started again, so frequent callers cannot pile up threads and connections.
    """

    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds
        self._latest: dict[str, Future[Any]] = {}
        self._starting = threading.Lock()

    def ask(self, name: str, probe: Callable[[], Answer]) -> Answer | UpdaterError:
        return self.ask_all({name: probe})[name]

    def ask_all(self, probes: Mapping[str, Callable[[], Answer]]) -> dict[str, Answer | UpdaterError]:
        with self._starting:
            for name, probe in probes.items():
                if self._seconds is None or name not in self._latest or self._latest[name].done():
                    self._latest[name] = in_background(probe)
            asked = {name: self._latest[name] for name in probes}
        wait(asked.values(), self._seconds)
        return {name: self._outcome(name, future) for name, future in asked.items()}

    def _outcome(self, name: str, future: Future[Answer]) -> Answer | UpdaterError:
        if not future.done():
            return ServiceError(f"{name} gave no answer in {self._seconds:g} s; check that it runs and is not stuck.")
        try:
            return future.result()
        except UpdaterError as error:
            return error


def probe_connection(services: Services) -> None:
    # Connecting tries the query with no rows; fetching even one could sort the whole table.
    with services.query():
        pass


def probe_engine(services: Services) -> str:
    server, settings = services.engine.identify(), services.settings
    engine = f"{server.product} {server.version} at {services.engine.address}"
    if not _is_loaded(services):
        return f"{engine}; {settings.alias} is only read"
    alias_state = read_alias(services.engine, settings.alias)
    alias_state.check_owner(settings)
    alias = f"is on {alias_state.live.name}" if alias_state.live else "does not exist yet"
    return f"{engine}; the alias {settings.alias} {alias}"


def _probe_engine_and_logs(services: Services) -> str:
    engine, settings = services.engine, services.settings
    found = f"{probe_engine(services)}; {check_stream(engine, settings.environment)}"
    return f"{found}; {describe_retention(engine, settings.environment, settings.log_retention_days)}"


def probe_redis(services: Services) -> str:
    with services.explaining_redis():
        services.check_redis_owner()
    return f"{public_url(services.settings.redis_url)} answers"


def _probe_redis_writes(services: Services) -> str:
    redis = f"Redis at {public_url(services.settings.redis_url)}"
    with services.explaining_redis():
        try:
            # A roll's scripts use many keys at once, which a cluster refuses, as it does these two.
            services.redis.exists("updater:check", "updater:outbox")
        except ResponseError as error:
            if isinstance(error, ClusterCrossSlotError | ClusterDownError | MovedError) or "cluster mode" in str(error):
                hint = "Set REDIS_URL to one with cluster mode off; it may have replicas."
                raise UsageError(f"{redis} is in cluster mode, which is not supported. {hint}") from None
            raise
        answer = probe_redis(services)
        try:
            services.redis.register_script(_EMPTY_WRITE)(["updater:check"])
        except ResponseError as error:
            cause = str(error).partition(" script: ")[0].rstrip(".")
            hint = "It must be a primary with room below its maxmemory, whose user has +@scripting and +@write."
            raise ServiceError(f"{redis} answers, but refuses a script that writes: {cause}. {hint}") from None
    return f"{answer}, and runs scripts that write"


def _probe_database(services: Services) -> str:
    settings, profile = services.settings, services.profile
    with services.query() as (connection, query):
        Table(connection, query, (), 1).require_rows()
    answer = f"{public_url(settings.database_url)} gives "
    if profile.is_loaded and profile.compared_fields:
        return f"{answer}{', '.join(query.compared)} ({settings.db_query})"
    if profile.is_loaded and not ((live := read_alias(services.engine, settings.alias).live) and live.meta.load_id):
        return answer + ", ".join(query.compared)
    with open_sides(profile, settings, services.engine) as sides:
        return f"{answer}{', '.join(sides.rules.fields) or 'keys'} to compare with {sides.mirror.fields.name}"


def _probe_export(services: Services) -> str:
    settings, dataset = services.settings, services.profile.dataset
    with fetch_export(settings, None, Progress()) as download:
        assert download is not None
        with download.open() as stream:
            if all(isinstance(record, Rejection) for record in Records(dataset, stream)):
                raise ExportRefused(f"The export holds no usable record of {dataset.name}; check its URL and ES_INDEX.")
        return f"{public_url(settings.export_source)} holds {download.size:,} bytes of {dataset.name}"


def _probe_http(setting: str, route: str, services: Services) -> str:
    url = getattr(services.settings, setting)
    try:
        status = http_client.request("GET", url + route, timeout=services.timeout).status
    except http_client.RequestFailed as error:
        raise ServiceError(f"{public_url(url)} failed ({error}); check {setting.upper()}.") from None
    # Of these clients, only GKM's follows a redirect.
    if status >= (400 if setting == "gkm_api_endpoint" else 300):
        raise ServiceError(f"{public_url(url)} answered HTTP {status}; check {setting.upper()}.")
    return f"{public_url(url)} answers (HTTP {status})"


def _probe_repair_command(services: Services) -> str:
    # The command may hold a secret, so no message quotes it.
    if shutil.which(shlex.split(services.settings.repair_command)[0]) is None:
        raise UsageError("REPAIR_COMMAND names no program that this user can run; check its path, and PATH.")
    return "REPAIR_COMMAND names a program, which was not run"


def run_checks(services: Services) -> Iterator[Check]:
    settings = services.settings
    uses_gkm = settings.gkm_api_endpoint and settings.es_index == GEOKRETY
    probes: list[tuple[str, object, Callable[[Services], str]]] = [
        ("elasticsearch", settings.es_host, _probe_engine_and_logs),
        ("redis", settings.redis_url, _probe_redis_writes),
        ("postgresql", settings.database_url and settings.has_rolls, _probe_database),
        ("export", settings.export_source and _is_loaded(services), _probe_export),
        ("gkm-api", uses_gkm, partial(_probe_http, "gkm_api_endpoint", "/export2.php?gkid=1")),
        ("repair", settings.repair_command, _probe_repair_command),
        ("alertmanager", settings.alertmanager_url, partial(_probe_http, "alertmanager_url", "/api/v2/status")),
        ("kibana", settings.kibana_url, partial(_probe_http, "kibana_url", "/api/status")),
    ]
    for name, is_used, probe in probes:
        if is_used:
            try:
                yield Check(name, True, probe(services))
            except UpdaterError as error:
                yield Check(name, False, str(error), error.exit_code)
    if not settings.has_rolls and (settings.database_url or "db_query" in settings.model_fields_set):
        reason = f"{settings.es_index} has no query.sql, so nothing is compared."
        yield Check("postgresql", True, f"DATABASE_URL and DB_QUERY are not used: {reason}", warning=True)


def _is_loaded(services: Services) -> bool:
    try:
        return services.profile.is_loaded
    except UsageError:
        # The dataset's files are bad, which the check of the settings reports.
        return False
