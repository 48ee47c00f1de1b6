"""accept, accept --undo and accept --list."""

from collections.abc import Iterable, Iterator
from datetime import date, datetime, time, timedelta

from updater.cli.main import AcceptFlags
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


def accept(flags: AcceptFlags) -> None:
    with invocation(ENGINE, ROLLS, *([] if flags.show_list else [REDIS]), local=flags.local) as (services, progress):
        if problems := list(_problems(flags)):
            raise UsageError(*problems)
        if flags.show_list:
            print_result(flags.as_json, *_list(services))
            return
        until = _end_of(flags.until, services) if flags.until else None
        runner = Runner(services, services.profile.dataset, progress)
        with runner.shipping_logs():
            result, sentence = runner.when_free(lambda job: _change(job, flags, until))
        print_result(flags.as_json, result, [sentence])


def _problems(flags: AcceptFlags) -> Iterator[str]:
    if flags.show_list:
        if flags.ids or flags.cause or flags.undo or flags.reason or flags.until:
            yield "--list takes no ids and no other options"
        return
    reason = flags.reason.strip()
    if bool(flags.ids) == bool(flags.cause):
        yield "Give either the ids of records, or --cause with an id from `updater causes`"
    if not flags.undo and not reason:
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


def _change(job: JobContext, flags: AcceptFlags, until: str | None) -> tuple[object, str]:
    services, ids, reason = job.services, flags.ids or (), flags.reason.strip()
    if flags.undo:
        changed = accepting.undo(job, ids, flags.cause)
        return {"undone": {"cases": changed}}, f"Undone. That changed {counted(changed, 'open case', ',')}."
    if flags.cause:
        accepted = accepting.accept_cause(job, flags.cause, reason, until)
    else:
        accepted = accepting.accept_records(job, [services.profile.parse_key(each) for each in ids], reason, until)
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


def _list(services: Services) -> tuple[object, Iterable[str]]:
    found = accepting.list_acceptances(services)
    rows = ((each.id, each.accepted_at, each.until or "-", each.reason, _subject(each, services)) for each in found)
    return found, table(("Id", "Accepted", "Until", "Reason", "What"), rows) if found else ["Nothing is accepted."]
