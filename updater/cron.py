"""Says when a cron expression is next due, in a time zone whose clocks may change."""

import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

_SHORTHANDS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_ALLOWED = {
    "second": "0 to 59",
    "minute": "0 to 59",
    "hour": "0 to 23",
    "day-of-month": "1 to 31, and a day that one of the months has",
    "month": "1 to 12, or JAN to DEC",
    "day-of-week": "0 to 7, or SUN to SAT",
}


class Cron:
    """A time of day fires once a day: the first time if the clocks repeat it, right after the gap if they skip it.

    An expression whose hour or minute starts with * is an interval, and keeps its pace through a change.
    """

    def __init__(self, expression: str, zone: ZoneInfo) -> None:
        self._zone = zone
        fields = _six_fields(expression)
        # cronsim follows the clocks' changes only for five fields, so it gives the minutes and we add the seconds.
        self._minutes = " ".join(fields[1:])
        try:
            runs = CronSim(" ".join(fields), datetime(2000, 1, 1, tzinfo=UTC))
            # cronsim looks 50 years ahead, which covers every pairing of date and weekday.
            next(runs)
        except StopIteration:
            raise ValueError(f"{expression!r} never fires: no date matches its day and month fields") from None
        except CronSimError as error:
            field = str(error).removeprefix("Bad ")
            raise ValueError(
                f"{expression!r} has a bad {field} field; expected {_ALLOWED.get(field, 'cron syntax')}"
            ) from None
        self._seconds = [timedelta(seconds=second) for second in sorted(runs.seconds)]

    def next_after(self, moment: datetime) -> datetime:
        """The first run strictly later than the aware `moment`. In UTC, where comparing and subtracting are safe."""
        minute_before = (moment.astimezone(UTC) - timedelta(minutes=1)).astimezone(self._zone)
        minutes = (minute.astimezone(UTC) for minute in CronSim(self._minutes, minute_before))
        return next(minute + second for minute in minutes for second in self._seconds if minute + second > moment)


def _six_fields(expression: str) -> list[str]:
    text = _SHORTHANDS.get(expression.strip().lower(), expression)
    fields = text.upper().split()
    if text.lstrip().startswith("@"):
        raise ValueError(f"{expression!r} is not a known shorthand; expected one of {', '.join(_SHORTHANDS)}")
    if len(fields) not in (5, 6):
        raise ValueError(
            f"{expression!r} has {len(fields)} fields; cron needs 5, such as '0 7 * * *', or 6 with the seconds first"
        )
    second, minute, hour, day, month, weekday = ["0", *fields][-6:]
    # In FRI-SUN, Sunday is the 7 that ends the week and not the 0 that starts it.
    weekday = re.sub(r"(?<!SUN)(?<!0)-SUN", "-7", weekday)
    return [second, minute, hour, "*" if day == "?" else day, month, "*" if weekday == "?" else weekday]
