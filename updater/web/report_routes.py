"""What `status`, `rolls`, `causes`, `unsync` and `explain` print, over HTTP."""

from itertools import chain
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Query, Response
from msgspec.structs import asdict
from pydantic import AfterValidator

from updater.causes.cause import PRESENCE
from updater.clock import iso
from updater.compare.profile import no_rolls
from updater.compare.results import CauseCount
from updater.compare.rules import UNSYNC_VERDICTS
from updater.errors import UsageError
from updater.jobs.accepting import Listed, list_acceptances
from updater.jobs.scheduler import Scheduler
from updater.services import Services
from updater.status import records
from updater.status.records import STATES, Explanation, Filter, Page
from updater.status.report import Status, Unavailable, roll_history, status_of
from updater.status.snapshot import DATABASE_DEADLINE_SECONDS, SnapshotReader, own_cases
from updater.values.keys import Key
from updater.web.replies import HttpError, errors_as_status, json_reply, one_of, replies, streamed_reply

_MAX_PAGE_SIZE = 1000
# A form sends an empty value for a filter that is not used.
_REASONS = ("", *UNSYNC_VERDICTS)
_STATES = ("", *STATES)
_UNAVAILABLE = {503: "A server failed, or nothing is loaded yet"}
_FAILURES = {400: "A parameter is bad", **_UNAVAILABLE}
_FAILURES_OF_CASES = {404: "This dataset has no rolls", **_FAILURES}


class ServedStatus(Status, kw_only=True):
    """`nextRun` is null when no scheduler runs, and in the past during a run."""

    next_run: str | None
    # Friendlier names, for the fields that have one.
    field_labels: dict[str, str]
    # The name under which cases and records give the mirror's values.
    mirror_side: str


class ServedAcceptance(Listed, kw_only=True):
    """`labels` has each of `recordIds` as people know it."""

    labels: list[str]


def report_routes(services: Services, scheduler: Scheduler | None) -> APIRouter:
    router = APIRouter(prefix="/api", tags=["reports"])
    reader = SnapshotReader(services, scheduler.failures if scheduler else None, None, DATABASE_DEADLINE_SECONDS)

    @router.get("/status", responses=replies(ServedStatus, _UNAVAILABLE))
    def status() -> Response:
        """Health, the live index, the last load and roll, the counts, the alerts and the next run."""
        found = status_of(reader.read())
        if isinstance(found, Unavailable):
            return json_reply(found, 503)
        profile, next_run = services.profile, iso(scheduler.timetable.next_run) if scheduler else None
        labels = {field: profile.field_label(field) for field in profile.comparable_fields}
        served = ServedStatus(**asdict(found), next_run=next_run, field_labels=labels, mirror_side=profile.mirror_side)
        return json_reply(served)

    @router.get("/rolls", responses=replies(list[dict[str, Any]], _FAILURES))
    def rolls(limit: Annotated[int, Query(ge=1, le=_MAX_PAGE_SIZE)] = 60) -> Response:
        """The latest finished rolls with their counts, oldest first."""
        return json_reply(roll_history(services, limit))

    def require_rolls() -> None:
        if not services.settings.has_rolls:
            raise HttpError(404, no_rolls(services.settings.es_index))

    cases = APIRouter(dependencies=[Depends(require_rolls)])
    _add_list_routes(cases, services)
    _add_record_routes(cases, services)
    router.include_router(cases)
    return router


def _add_list_routes(router: APIRouter, services: Services) -> None:
    @router.get("/causes", responses=replies(list[CauseCount], _FAILURES_OF_CASES))
    def causes() -> Response:
        """Why the open cases differ, largest cause first."""
        with own_cases(services) as store:
            return json_reply(store.causes())

    @router.get("/acceptances", responses=replies(list[ServedAcceptance], _FAILURES_OF_CASES))
    def acceptances() -> Response:
        """The acceptances that hold, with their reasons and ends, oldest first."""
        label, found = services.profile.label, list_acceptances(services)
        return json_reply([ServedAcceptance(**asdict(one), labels=list(map(label, one.record_ids))) for one in found])

    def check_field(field: str) -> str:
        if (known := services.profile.comparable_fields) and field not in ("", *known, PRESENCE):
            raise ValueError(f"expected one of {', '.join((*known, PRESENCE))}")
        return field

    def read_filter(
        field: Annotated[
            str, Query(max_length=200, description="`presence` means missing and extra"), AfterValidator(check_field)
        ] = "",
        reason: Annotated[str, *one_of(_REASONS, "The verdict")] = "",
        state: Annotated[str, *one_of(_STATES, "How far the monitor has come")] = "",
        q: Annotated[str, Query(max_length=200, description="An id, or part of one or of a value")] = "",
        cause: Annotated[str, Query(max_length=1000, description="An id from /api/causes")] = "",
    ) -> Filter:
        return Filter(field or None, reason or None, state or None, q.strip() or None, cause or None)

    @router.get("/unsync", responses=replies(Page, _FAILURES_OF_CASES))
    def unsync(
        wanted: Annotated[Filter, Depends(read_filter)],
        offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
        limit: Annotated[int, Query(ge=0, le=_MAX_PAGE_SIZE)] = 50,
        after: Annotated[str, Query(description="Start behind this `recordId`")] = "",
        before: Annotated[str, Query(description="End ahead of this `recordId`")] = "",
    ) -> Response:
        """A page of today's unsync records, in order of id, but with the id that `q` is first. `total` counts all."""
        if before and (after or offset):
            raise HttpError(400, "before: cannot be given with after or offset")
        ends = (_key(services, given) if given else None for given in (after, before))
        return json_reply(records.page_of_unsync(services, wanted, offset, limit, *ends))

    as_csv: dict[int | str, Any] = {200: {"content": {"text/csv": {}}}}

    @router.get("/unsync.csv", response_class=Response, responses=as_csv | replies(None, _FAILURES_OF_CASES))
    def download(wanted: Annotated[Filter, Depends(read_filter)]) -> Response:
        """Every record that the filters select, as a file that is safe to open in a spreadsheet."""
        parts = records.unsync_csv(services, records.list_unsync(services, wanted))
        # Excel needs the BOM to read UTF-8.
        first = f"\ufeff{next(parts)}"
        headers = {"Content-Disposition": 'attachment; filename="unsync.csv"'}
        return streamed_reply(chain([first], parts), "text/csv", headers)


def _add_record_routes(router: APIRouter, services: Services) -> None:
    @router.get("/records/{id:path}", responses=replies(Explanation, _FAILURES_OF_CASES))
    # The same, under the name that it had when only GeoKrety had rolls.
    @router.get("/geokrety/{id}", responses=replies(Explanation, _FAILURES_OF_CASES))
    def record(given: Annotated[str, Path(alias="id", examples=["46464"])]) -> Response:
        """One record: the database beside the index, field by field, with its causes and its history."""
        return json_reply(records.explain(services, _key(services, given)))

    @router.get("/records", responses=replies(Explanation, _FAILURES_OF_CASES))
    def record_by_query(given: Annotated[str, Query(alias="id", examples=["46464"])]) -> Response:
        """The same, for an id that browsers and proxies would rewrite in a path, such as `a/../b`."""
        return record(given)


def _key(services: Services, given: str) -> Key:
    with errors_as_status(400, UsageError):
        return services.profile.parse_key(given)
