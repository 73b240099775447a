"""Showing and sending strangers' files. Only raster images and PDF are ever handed to the browser to open."""

import contextlib
import json
import re
from typing import NamedTuple
from urllib.parse import quote

from lib_worker import jsonio, saved_text

HEAD_BYTES = 200_000
_OPENED = {
    rb"%PDF-": "application/pdf",
    rb"\x89PNG\r\n": "image/png",
    rb"\xff\xd8\xff": "image/jpeg",
    rb"GIF8[79]a": "image/gif",
    rb"RIFF....WEBP": "image/webp",
}


class Preview(NamedTuple):
    kind: str
    """`pdf`, `image`, `text` or `other`."""
    text: str = ""
    cut: bool = False


def _opened_as(head: bytes) -> str | None:
    """By content, since a name can lie."""
    return next((kind for magic, kind in _OPENED.items() if re.match(magic, head, re.DOTALL)), None)


def preview(name: str, head: bytes, size: int) -> Preview:
    """`head` is the file's first HEAD_BYTES."""
    if kind := _opened_as(head):
        return Preview("pdf" if kind.endswith("pdf") else "image")
    if "\0" in (text := saved_text.for_display(head)):
        return Preview("other")
    if name.lower().endswith(".json") and "\n" not in text.strip():
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            # Laid out only if nothing else changes: an approver must see 120.50, and a repeated key, as written.
            laid_out = jsonio.encode(json.loads(text), indent=True).decode()
            text = laid_out if "".join(laid_out.split()) == "".join(text.split()) else text
    return Preview("text", text, size > len(head))


def headers(name: str, head: bytes, *, inline: bool) -> dict[str, str]:
    kind = _opened_as(head) if inline else None
    name = quote(re.sub(r"[/\\\x00-\x1f]", "_", name)[-200:], safe="", errors="replace")
    # Browsers do not start their PDF viewer in a sandbox. It has an origin of its own anyway.
    policy = "script-src 'none'" if kind == "application/pdf" else "default-src 'none'; sandbox"
    return {
        "Content-Type": kind or "application/octet-stream",
        "Content-Disposition": f"{'inline' if kind else 'attachment'}; filename*=UTF-8''{name}",
        "Content-Security-Policy": f"{policy}; frame-ancestors 'self'",
    }
