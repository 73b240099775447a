import email
import email.policy

import pytest

from lib_worker.mail.messages import as_workpiece
from tests.intake.dovecot import letter


def attachments(raw):
    return {name.removeprefix("attachments/"): data for name, data in as_workpiece(raw).files.items() if "/" in name}


def test_attachments_get_safe_and_unique_names():
    given = [
        "a.pdf",
        "A.PDF",
        "a.pdf",
        "../../up.pdf",
        "C:\\x\\b.pdf",
        "..",
        None,
        "März 🧾.pdf",
        *["é" * 200 + ".pdf"] * 2,
    ]
    found = attachments(letter(1, *((name, b"%d" % n) for n, name in enumerate(given))))
    assert list(found)[:8] == ["a.pdf", "A~2.PDF", "a~3.pdf", "up.pdf", "b.pdf", "_", "attachment.pdf", "März 🧾.pdf"]
    assert list(found.values()) == [b"%d" % n for n in range(len(given))]
    assert all(len(name.encode()) <= 255 for name in found)


def test_a_forwarded_message_is_kept_and_unpacked():
    inner = email.message_from_bytes(letter(1, ("in.pdf", b"%PDF")), policy=email.policy.SMTP)
    found = attachments(letter(2, (None, inner)))
    assert list(found) == ["attachment.eml", "in.pdf"]
    assert b"Subject: Invoice 1" in found["attachment.eml"]
    assert found["in.pdf"] == b"%PDF"


def test_a_second_delivery_has_the_same_key_and_a_reused_message_id_does_not():
    first = letter(1, ("scan.pdf", b"one"))
    assert as_workpiece(first).key == as_workpiece(b"Received: by elsewhere\r\n" + first).key
    assert as_workpiece(first).key != as_workpiece(letter(1, ("scan.pdf", b"two"))).key


def test_a_message_that_cannot_be_unpacked_is_kept_whole_with_the_cause():
    raw = b"Content-Type: message/rfc822\r\n\r\n" * 50 + b"\r\nhello"
    assert as_workpiece(raw).files == {"message.eml": raw}
    assert "nesting" in as_workpiece(raw).source["unpack_error"]


def test_broken_headers_cost_no_attachment():
    raw = letter(1, ("a.pdf", b"%PDF")).replace(b"Invoice 1", b"=?utf-8?b?A?= M\xe4rz").replace(b"15 Jan", b"99 Foo")
    assert attachments(raw) == {"a.pdf": b"%PDF"}
    assert attachments(letter(1, ("a.pdf", b"%PDF")).replace(b"Invoice 1", b"=?utf-8?b?A?=")) == {"a.pdf": b"%PDF"}


def test_a_folded_subject_or_file_name_is_one_line():
    flat = letter(1, ("Invoice of March.pdf", b"%PDF"))
    folded = flat.replace(b"Invoice 1", b"Invoice\r\n 1").replace(b"Invoice of", b"Invoice\r\n of")
    assert as_workpiece(folded).source["subject"] == "Invoice 1"
    assert list(attachments(folded)) == ["Invoice of March.pdf"]
    assert as_workpiece(folded).key == as_workpiece(flat).key


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_headers_that_are_not_encoded_keep_their_letters(encoding):
    raw = letter(1, ("Invoice.pdf", b"%PDF")).replace(b"Invoice", "Müller €".encode(encoding))
    raw = raw.replace(b"Subject:", b"Subject: =?latin1?q?M=E4?=\r\n =?utf-8?q?rz?=")
    assert as_workpiece(raw).source["subject"] == "März Müller € 1"
    assert list(attachments(raw)) == ["Müller €.pdf"]


@pytest.mark.parametrize("name", ["", '"Billing, AP"', "Billing, AP", "=?utf-8?b?A?=", "Müller"])
def test_the_sender_is_the_bare_address(name):
    raw = letter(1).replace(b"billing@example.com", f"{name} <billing@example.com>".encode())
    assert as_workpiece(raw).source["from"] == "billing@example.com"


def test_a_message_that_is_forwarded_in_base64_is_unpacked():
    inner = letter(1, ("in.pdf", b"%PDF"))
    raw = letter(2, ("first.eml", inner)).replace(b"application/pdf", b"message/rfc822")
    assert attachments(raw) == {"first.eml": inner, "in.pdf": b"%PDF"}


def test_a_message_whose_parts_cannot_be_found_says_so():
    raw = letter(1, ("a.pdf", b"%PDF")).replace(b'boundary="', b'boundary="other')
    assert "boundary" in as_workpiece(raw).source["unpack_error"]
