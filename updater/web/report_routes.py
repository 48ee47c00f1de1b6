"""What `status`, `rolls`, `causes`, `unsync` and `explain` print, over HTTP."""

from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Path, Query, Response

from updater.clock import iso
from updater.compare.keys import Key
from updater.compare.verdicts import PRESENCE, UNSYNC_VERDICTS
from updater.errors import UpdaterError, UsageError
from updater.jobs.scheduler import Scheduler
from updater.reconcile.hooks import no_rolls
from updater.reconcile.results import CauseCount
from updater.reports.explain import Explanation, explain
from updater.reports.knowledge import Knowledge
from updater.reports.status import Status, read_status, recent_rolls, unavailable
from updater.reports.unsync import STATES, Filter, Page, list_causes, page_of_unsync
from updater.services import Services
from updater.web.openapi import replies
from updater.web.parameters import listing, one_of
from updater.web.replies import Refusal, json_reply

_LONGEST_PAGE = 1000
# A form sends an empty value for a filter that is not used.
_REASONS = ("", *UNSYNC_VERDICTS)
_STATES = ("", *STATES)
_UNAVAILABLE = {503: "A server failed, or nothing is loaded yet"}
_FAILURES = {400: "A parameter is bad", **_UNAVAILABLE}
_FAILURES_OF_CASES = {404: "This dataset has no rolls", **_FAILURES}


class ServedStatus(Status, kw_only=True):
    """`nextRun` is null when no scheduler runs, and in the past during a run."""

    next_run: str | None


def report_routes(services: Services, scheduler: Scheduler | None) -> APIRouter:
    router = APIRouter(prefix="/api", tags=["reports"])
    knowledge = scheduler.knowledge if scheduler else Knowledge()

    @router.get("/status", responses=replies(ServedStatus, _UNAVAILABLE))
    def status() -> Response:
        """Health, the live index, the last load and roll, the counts, the alerts and the next run."""
        try:
            found = msgspec.structs.asdict(read_status(services, knowledge=knowledge))
        except UpdaterError as error:
            return json_reply(unavailable(error, services.clock()), 503)
        return json_reply(ServedStatus(**found, next_run=iso(scheduler.timetable.next_run) if scheduler else None))

    @router.get("/rolls", responses=replies(list[dict[str, Any]], _FAILURES))
    def rolls(limit: Annotated[int, Query(ge=1, le=_LONGEST_PAGE)] = 60) -> Response:
        """The latest finished rolls with their counts, oldest first."""
        return json_reply(recent_rolls(services, limit))

    _add_case_routes(router, services)
    return router


def _add_case_routes(router: APIRouter, services: Services) -> None:
    @router.get("/causes", responses=replies(list[CauseCount], _FAILURES_OF_CASES))
    def causes() -> Response:
        """Why the open cases differ, largest cause first."""
        _require_rolls(services)
        return json_reply(list_causes(services))

    @router.get("/unsync", responses=replies(Page, _FAILURES_OF_CASES))
    def unsync(
        field: Annotated[str, Query(max_length=200, description="`presence` means missing and extra")] = "",
        reason: Annotated[str, listing(_REASONS, "The verdict"), one_of(_REASONS)] = "",
        state: Annotated[str, listing(_STATES, "How far the monitor has come"), one_of(_STATES)] = "",
        q: Annotated[str, Query(max_length=200, description="Part of an id or a value, in any case")] = "",
        offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
        limit: Annotated[int, Query(ge=0, le=_LONGEST_PAGE)] = 50,
        cause: Annotated[str, Query(max_length=200, description="An id from /api/causes")] = "",
        after: Annotated[str | None, Query(description="Start behind this `recordId`")] = None,
    ) -> Response:
        """A page of today's unsync records, in order of id. `total` counts all that match."""
        _require_rolls(services)
        if (known := services.hooks.comparable_fields) and field not in ("", *known, PRESENCE):
            raise Refusal(400, f"field: expected one of {', '.join((*known, PRESENCE))}")
        wanted = Filter(field or None, reason or None, state or None, q.strip() or None, cause or None)
        return json_reply(page_of_unsync(services, wanted, offset, limit, _key(services, after) if after else None))

    @router.get("/records/{id:path}", responses=replies(Explanation, _FAILURES_OF_CASES))
    # The same, under the name that it had when only GeoKrety had rolls.
    @router.get("/geokrety/{id}", responses=replies(Explanation, _FAILURES_OF_CASES))
    def record(given: Annotated[str, Path(alias="id", examples=["46464"])]) -> Response:
        """One record: the database beside the index, field by field, with its causes and its history."""
        _require_rolls(services)
        return json_reply(explain(services, _key(services, given)))


def _require_rolls(services: Services) -> None:
    if not services.settings.has_rolls:
        raise Refusal(404, no_rolls(services.settings))


def _key(services: Services, given: str) -> Key:
    try:
        return services.hooks.parse_key(given)
    except UsageError as error:
        raise Refusal(400, str(error)) from None
