"""Standard five-field cron, in a time zone."""

from collections.abc import Iterator
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

_NAMES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}


def next_fire(expression: str, zone: str, after: datetime) -> datetime | None:
    """The first fire time later than `after`, in the schedule's zone."""
    fields = _NAMES.get(expression.strip().lower(), expression)
    # Started inside the hour that repeats when clocks go back, cronsim can answer with a past time.
    times = CronSim(fields, after.astimezone(ZoneInfo(zone)))
    return next((time for time in times if time.timestamp() > after.timestamp()), None)


def check_expression(expression: str) -> str:
    if len(expression.split()) != 5 and expression.strip().lower() not in _NAMES:
        raise ValueError(f"{expression!r} is not cron. Write five fields, as in '30 6 * * 1-5', or a name like @daily")
    try:
        first = next_fire(expression, "UTC", datetime(2000, 1, 1, tzinfo=UTC))
    except CronSimError as error:
        raise ValueError(f"{expression!r} is not valid cron, or never fires: {str(error).lower()}") from None
    if first is None:
        raise ValueError(f"{expression!r} never fires. Check its day and month")
    return expression


def check_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone. Use a name such as 'Europe/Berlin' or 'UTC'") from None
    return name


def fires(expression: str, zone: str, after: datetime) -> Iterator[datetime]:
    """Every fire time later than `after`, in order."""
    while moment := next_fire(expression, zone, after):
        yield moment
        after = moment
