"""A message as a workpiece."""

import hashlib
import mimetypes
import os
from collections.abc import Iterator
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
    source = {"from": message.from_, "subject": message.subject, "date": message.date_str, "message_id": message_id}
    files: dict[str, FileContent] = {"message.eml": raw}
    taken: set[str] = set()
    # A Message-ID alone is no key: scanners reuse theirs. Nor are the bytes: each delivery adds its own headers.
    digest = hashlib.sha256(ascii([*source.values(), message.to]).encode())
    for count, part in enumerate(_parts(message.obj), 1):
        if count > MAX_PARTS:
            raise ValueError(f"the message is over the limit of {MAX_PARTS:,} parts")
        attachment = MailAttachment(part)
        digest.update(ascii(attachment.filename).encode() + hashlib.sha256(attachment.payload).digest())
        is_body = attachment.content_type in ("text/plain", "text/html")
        if attachment.filename or attachment.content_disposition == "attachment" or not is_body:
            files[f"attachments/{_free_name(attachment, taken)}"] = attachment.payload
    key = (digest if message_id else hashlib.sha256(raw)).hexdigest()
    day = "mail" if message.date.year == _UNDATED else f"{message.date:%Y%m%d}"
    return NewWorkpiece(f"{day}-{key[:8]}", source, files, f"mail:{key}")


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


def _free_name(attachment: MailAttachment, taken: set[str]) -> str:
    """Unique even where the filesystem ignores letter case."""
    given = attachment.filename.replace("\\", "/").rpartition("/")[2].strip()
    name = names.safe_file_name(given or "attachment" + (mimetypes.guess_extension(attachment.content_type) or ""))
    stem, extension = os.path.splitext(name) if len(name.encode()) < 250 else ("attachment", name[-8:])
    copy = 1
    while name.casefold() in taken:
        copy += 1
        name = f"{stem}~{copy}{extension}"
    taken.add(name.casefold())
    return name
