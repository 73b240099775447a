import email
import email.policy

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
