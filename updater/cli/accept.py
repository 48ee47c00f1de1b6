"""accept, accept --undo and accept --list."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta

from updater.cli.output import print_result, table
from updater.cli.wiring import ENGINE, REDIS, ROLLS, invocation
from updater.clock import iso
from updater.errors import UsageError
from updater.jobs import accepting
from updater.jobs.context import JobContext
from updater.jobs.runner import Runner
from updater.services import Services
from updater.words import counted

_MAX_REASON_LENGTH = 1000
_MAX_IDS_SHOWN = 5


def accept(
    ids: Sequence[str],
    cause: str | None,
    reason: str | None,
    until: str | None,
    *,
    undo: bool,
    show_list: bool,
    local: bool,
    as_json: bool,
) -> None:
    with invocation(ENGINE, ROLLS, *([] if show_list else [REDIS]), local=local) as (services, progress):
        if show_list:
            if ids or cause or undo or reason or until:
                raise UsageError("--list takes no ids and no other options")
            _print_list(services, as_json)
            return
        why = (reason or "").strip()
        if problems := list(_problems(ids, cause, why, undo)):
            raise UsageError(*problems)
        end = _end_of(until, services) if until else None
        runner = Runner(services, services.profile.dataset, progress)
        with runner.shipping_logs():
            result, sentence = runner.when_free(
                lambda job: _undo(job, ids, cause) if undo else _accept(job, ids, cause, why, end)
            )
        print_result(as_json, result, [sentence])


def _problems(ids: Sequence[str], cause: str | None, reason: str, undo: bool) -> Iterator[str]:
    if bool(ids) == bool(cause):
        yield "Give either the ids of records, or --cause with an id from `updater causes`"
    if not undo and not reason:
        yield "Say why with --reason, for whoever reads the list later"
    if len(reason) > _MAX_REASON_LENGTH or reason != reason.encode(errors="replace").decode():
        yield f"--reason must be text of at most {_MAX_REASON_LENGTH:,} characters"


def _end_of(text: str, services: Services) -> str:
    """A date holds through that whole day, in TZ."""
    try:
        if len(text) <= len("2030-01-31"):
            moment = datetime.combine(date.fromisoformat(text) + timedelta(days=1), time())
        else:
            moment = datetime.fromisoformat(text)
        end = moment.replace(tzinfo=moment.tzinfo or services.settings.zone).timestamp()
        until = iso(end)
    except (ValueError, OverflowError):
        raise UsageError(f"--until is {text!r}; expected a date such as 2030-01-31, or a time after it") from None
    if end <= services.clock():
        raise UsageError(f"--until is {text!r}, which has passed; give a later date")
    return until


def _undo(job: JobContext, ids: Sequence[str], cause: str | None) -> tuple[object, str]:
    changed = accepting.undo(job, ids, cause)
    return {"undone": {"cases": changed}}, f"Undone. That changed {counted(changed, 'open case', ',')}."


def _accept(job: JobContext, ids: Sequence[str], cause: str | None, why: str, until: str | None) -> tuple[object, str]:
    services = job.services
    if cause:
        accepted = accepting.accept_cause(job, cause, why, until)
    else:
        accepted = accepting.accept_records(job, [services.profile.parse_key(each) for each in ids], why, until)
    ending = f", until {until}" if until else ""
    return {"accepted": accepted}, (
        f"Accepted {_subject(accepted, services)}{ending}. `updater accept --undo {accepted.id}` takes that back."
    )


def _subject(acceptance: accepting.Listed, services: Services) -> str:
    if acceptance.covers_later:
        return f"the cause {acceptance.cause}, while it has covered fewer than {2 * acceptance.count:,} records"
    if acceptance.cause:
        return f"{counted(acceptance.records, 'difference', ',')} of the cause {acceptance.cause}, as they are today"
    profile, more = services.profile, acceptance.records - _MAX_IDS_SHOWN
    named = ", ".join(profile.label(each) for each in acceptance.record_ids[:_MAX_IDS_SHOWN])
    return f"{named}{f' and {more:,} more' if more > 0 else ''}, while both values stay as they are"


def _print_list(services: Services, as_json: bool) -> None:
    found = accepting.list_acceptances(services)
    rows = ((each.id, each.accepted_at, each.until or "-", each.reason, _subject(each, services)) for each in found)
    header = ("Id", "Accepted", "Until", "Reason", "What")
    print_result(as_json, found, table(header, rows) if found else ["Nothing is accepted."])
