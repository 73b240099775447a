"""A message as a workpiece."""

import email
import hashlib
import mimetypes
import os
import re
from collections.abc import Iterator
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import Message
from email.policy import Compat32
from email.utils import getaddresses

from imap_tools import MailAttachment
from imap_tools.utils import decode_value, parse_email_date

from lib_worker import saved_text
from lib_worker.bins import names
from lib_worker.workpiece import FileContent, NewWorkpiece

MAX_PARTS = 1000
MAX_NESTING = 20
_UNDATED = 1900  # the year that imap-tools gives a message without a date
_WORD = r"=\?[^?\s]+\?[BbQq]\?[^?]*\?="
_ENCODED = re.compile(rf"{_WORD}(?:\s*{_WORD})*")


class _PlainHeaders(Compat32):
    """Each header as one line. Letters that were sent unencoded are UTF-8, or else Windows-1252."""

    def header_fetch_parse(self, name: str, value: str) -> str:
        return saved_text.for_display(value.encode(errors="surrogateescape").translate(None, b"\r\n"))


def _parsed(raw: bytes) -> Message:
    return email.message_from_bytes(raw, policy=_PlainHeaders())


def as_workpiece(raw: bytes) -> NewWorkpiece:
    """Never raises: anyone can send a broken message, and it must not hold up those behind it."""
    try:
        return _unpacked(raw)
    except Exception as error:
        digest = hashlib.sha256(raw).hexdigest()
        source = {"unpack_error": str(error)[:300] or type(error).__name__}
        return NewWorkpiece(f"mail-{digest[:8]}", source, {"message.eml": raw}, f"mail:{digest}")


def _unpacked(raw: bytes) -> NewWorkpiece:
    message = _parsed(raw)
    if message.get_content_maintype() == "multipart" and not message.is_multipart():
        raise ValueError("the message has parts, but not the boundary that should divide them")
    message_id = message.get("Message-ID", "").strip()
    source = {
        "from": _sender(message.get("From", "")),
        "subject": _decoded(message.get("Subject", "")),
        "date": message.get("Date", ""),
        "message_id": message_id,
    }
    files: dict[str, FileContent] = {"message.eml": raw}
    taken: set[str] = set()
    # A Message-ID alone is no key: scanners reuse theirs. Nor are the bytes: each delivery adds its own headers.
    digest = hashlib.sha256(ascii([*source.values(), str(message.get("To"))]).encode())
    for count, part in enumerate(_parts(message), 1):
        if count > MAX_PARTS:
            raise ValueError(f"the message is over the limit of {MAX_PARTS:,} parts")
        given, content = _decoded(part.get_filename("")), MailAttachment(part).payload
        digest.update(ascii(given).encode() + hashlib.sha256(content).digest())
        kind = part.get_content_type()
        if given or part.get_content_disposition() == "attachment" or kind not in ("text/plain", "text/html"):
            files[f"attachments/{_free_name(given, kind, taken)}"] = content
    key = (digest if message_id else hashlib.sha256(raw)).hexdigest()
    date = parse_email_date(source["date"])
    day = "mail" if date.year == _UNDATED else f"{date:%Y%m%d}"
    return NewWorkpiece(f"{day}-{key[:8]}", source, files, f"mail:{key}")


def _sender(header: str) -> str:
    # A name may hold a comma without quotes, and so look like a list.
    return next((address for _, address in getaddresses([header]) if "@" in address), "")


def _decoded(header: str) -> str:
    """A header that is wrongly encoded stays as it was sent."""
    try:
        return _ENCODED.sub(lambda words: "".join(decode_value(*word) for word in decode_header(words[0])), header)
    except (HeaderParseError, ValueError):
        return header


def _parts(part: Message, depth: int = 0) -> Iterator[Message]:
    """Each part with content. A forwarded message is one, and so is each part inside it."""
    if depth > MAX_NESTING:
        raise ValueError(f"the message is over the limit of {MAX_NESTING} levels of nesting")
    if part.get_content_maintype() != "multipart" or not part.is_multipart():
        yield part
    if part.get_content_type() == "message/rfc822" and part.get("Content-Transfer-Encoding", "").lower() == "base64":
        yield from _parts(_parsed(MailAttachment(part).payload), depth + 1)
    elif part.is_multipart():
        for inner in part.get_payload():
            if isinstance(inner, Message):
                yield from _parts(inner, depth + 1)


def _free_name(given: str, kind: str, taken: set[str]) -> str:
    """Unique even where the filesystem ignores letter case."""
    given = given.replace("\\", "/").rpartition("/")[2].strip()
    name = names.safe_file_name(given or "attachment" + (mimetypes.guess_extension(kind) or ""))
    stem, extension = os.path.splitext(name) if len(name.encode()) < 250 else ("attachment", name[-8:])
    copy = 1
    while name.casefold() in taken:
        copy += 1
        name = f"{stem}~{copy}{extension}"
    taken.add(name.casefold())
    return name
