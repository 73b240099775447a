"""A message as a workpiece."""

import hashlib
import mimetypes
import os
from collections.abc import Callable, Iterator
from email.errors import HeaderParseError
from email.message import Message

from imap_tools import MailAttachment, MailMessage

from lib_worker.bins import names
from lib_worker.workpiece import FileContent, NewWorkpiece

MAX_PARTS = 1000
MAX_NESTING = 20
_UNDATED = 1900  # the year that imap-tools gives a message without a date


def as_workpiece(raw: bytes) -> NewWorkpiece:
    """Never raises: anyone can send a broken message, and it must not hold up those behind it."""
    try:
        return _unpacked(raw)
    except Exception as error:
        digest = hashlib.sha256(raw).hexdigest()
        source = {"unpack_error": str(error)[:300] or type(error).__name__}
        return NewWorkpiece(f"mail-{digest[:8]}", source, {"message.eml": raw}, f"mail:{digest}")


def _unpacked(raw: bytes) -> NewWorkpiece:
    message = MailMessage.from_bytes(raw)
    message_id = str(message.obj.get("Message-ID", "")).strip()
    source = {
        "from": _decoded(lambda: message.from_, message.obj.get("From")),
        "subject": _decoded(lambda: message.subject, message.obj.get("Subject")),
        "date": message.date_str,
        "message_id": message_id,
    }
    files: dict[str, FileContent] = {"message.eml": raw}
    taken: set[str] = set()
    # A Message-ID alone is no key: scanners reuse theirs. Nor are the bytes: each delivery adds its own headers.
    digest = hashlib.sha256(ascii([*source.values(), str(message.obj.get("To"))]).encode())
    for count, part in enumerate(_parts(message.obj), 1):
        if count > MAX_PARTS:
            raise ValueError(f"the message is over the limit of {MAX_PARTS:,} parts")
        given, content = _name_and_content(part)
        digest.update(ascii(given).encode() + hashlib.sha256(content).digest())
        kind = part.get_content_type()
        if given or part.get_content_disposition() == "attachment" or kind not in ("text/plain", "text/html"):
            files[f"attachments/{_free_name(given, kind, taken)}"] = content
    key = (digest if message_id else hashlib.sha256(raw)).hexdigest()
    day = "mail" if message.date.year == _UNDATED else f"{message.date:%Y%m%d}"
    return NewWorkpiece(f"{day}-{key[:8]}", source, files, f"mail:{key}")


def _decoded(decode: Callable[[], str], as_sent: object) -> str:
    """A header that is wrongly encoded stays as it was sent."""
    try:
        return decode()
    except (HeaderParseError, ValueError):
        return str(as_sent)


def _name_and_content(part: Message) -> tuple[str, bytes]:
    attachment = MailAttachment(part)
    return _decoded(lambda: attachment.filename, part.get_filename()), attachment.payload


def _parts(part: Message, depth: int = 0) -> Iterator[Message]:
    """Each part with content. A forwarded message is one, and so is each part inside it."""
    if depth > MAX_NESTING:
        raise ValueError(f"the message is over the limit of {MAX_NESTING} levels of nesting")
    if part.get_content_maintype() != "multipart" or not part.is_multipart():
        yield part
    if part.is_multipart():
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
