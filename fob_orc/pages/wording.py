"""How values read on a page. Whatever comes from users stays text."""

import re
import time
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

import nh3
from markdown_it import MarkdownIt
from markupsafe import Markup

from fob_orc.shapes import WorkRecord
from lib_worker import jsonio
from lib_worker.terminal import duration, inert

_MARKDOWN = MarkdownIt("js-default").disable("image")  # no raw HTML, and nothing fetched from other hosts
_LONGEST_MARKDOWN = 200_000
_LONGEST_JSON = 50_000
_COMMAND = re.compile(r"(?:(?<=\.) |: )`fob-[^`]*`[^.]*(?=\.)")


def shown(value: Any) -> Any:
    """Jinja's last look at a value before it is escaped."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return inert(value.replace("\r\n", "\n"), lines=True)
    return "" if value is None else value


def url(path: str, /, **query: Any) -> str:
    given = {key: value for key, value in query.items() if value}
    return f"{path}?{urlencode(given, safe='/', errors='surrogateescape')}" if given else path


def markdown(text: str) -> Markup:
    rest = "\n\n*The rest is too long to show here.*" if text[_LONGEST_MARKDOWN:] else ""
    html = _MARKDOWN.render(shown(text[:_LONGEST_MARKDOWN]) + rest)
    return Markup(nh3.clean(html, url_schemes={"http", "https", "mailto"}, url_relative="deny"))


def as_json(value: Any) -> str:
    text = value if isinstance(value, str) else jsonio.encode(value, indent=True).decode()
    return text[:_LONGEST_JSON] + " …" * bool(text[_LONGEST_JSON:])


def epoch(moment: str | float | datetime) -> float:
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    return moment.timestamp() if isinstance(moment, datetime) else moment


def span(seconds: float) -> str:
    """Coarse, so that a page does not change with every refresh."""
    for unit, size, least in ("days", 86400, 2), ("h", 3600, 2), ("min", 60, 1):
        if seconds >= least * size:
            return f"{seconds // size:.0f} {unit}"
    return "< 1 min"


def ago(moment: str | float | datetime | None) -> Markup:
    if not moment:
        return Markup("—")
    past = time.time() - epoch(moment)
    text = f"in {span(-past)}" if past < -5 else f"{span(past)} ago" if past >= 60 else "just now"
    return _time(moment, "", text)


def clock(moment: str | float | datetime | None) -> Markup:
    """In UTC, until the browser has put it in the reader's own zone."""
    return _time(moment, "clock", "") if moment else Markup("—")


def _time(moment: str | float | datetime, kind: str, text: str) -> Markup:
    utc = datetime.fromtimestamp(epoch(moment), UTC)
    text = text or f"{utc:%Y-%m-%d %H:%M:%S} UTC"
    return Markup('<time class="{}" datetime="{}">{}</time>').format(kind, utc.isoformat(timespec="seconds"), text)


def size(count: float) -> str:
    for unit, least in ("GB", 1e9), ("MB", 1e6), ("kB", 1e3):
        if count >= least:
            return f"{count / least:.1f} {unit}"
    return f"{count} B"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def started_by(record: WorkRecord) -> str:
    triggers = {"watch": "New work", "wait": "A wait's end", "schedule": "Schedule"}
    by_the_worker = (record["performed_by"] or "").partition("/")[0] in ("", record["location"])
    return triggers.get(record["trigger"]) or ("Command" if by_the_worker else str(record["performed_by"]))


def took(record: WorkRecord) -> str:
    began, ended = record["started_at"], record["completed_at"]
    return duration(max(epoch(ended) - epoch(began), 0)) if began and ended else "—"


def without_commands(message: str) -> str:
    """A message without its advice for the terminal."""
    return _COMMAND.sub("", message).replace("..", ".") if _COMMAND.search(message) else message


FILTERS = {
    "markdown": markdown,
    "as_json": as_json,
    "started_by": started_by,
    "took": took,
    "span": span,
    "ago": ago,
    "clock": clock,
    "size": size,
    "counted": counted,
    "duration": duration,
    "number": "{:,}".format,
    "without_commands": without_commands,
}
