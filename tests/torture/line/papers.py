"""What the torture line's files hold. Each follows from its name, so a reader can tell a whole one from any other."""

import hashlib
import os

PARTS = 3
JOBS = ("a", "b", "c")
"""Each backend writes a file for each of these. The second waits once."""


def content(token, name="doc.txt"):
    """A token is a document's serial number and kind, such as `17.split`, and for a child its part."""
    seed = hashlib.shake_128(f"{token} {name}".encode())
    size = (50, 300, 5000, 40_000)[seed.digest(1)[0] % 4]
    return f"{token}\n{seed.hexdigest(size)}".encode()


def token_in(folder):
    with open(f"{folder}/doc.txt", "rb") as file:
        return file.readline().decode(errors="replace").strip()


def note_call(station, token, job, key):
    """The outside world, which no fault reaches."""
    with open(os.environ["TORTURE_CALLS"], "a") as calls:
        calls.write(f"{station} {token} {job} {key}\n")


def do(workpiece, station, job, key):
    token = token_in(workpiece.path)
    note_call(station, token, job, key)
    (workpiece.path / f"{station}.{job}").write_bytes(content(token, f"{station}.{job}"))
    return token
