"""Who holds which key at a station: for good in a ledger, and for now while a workpiece is unfinished."""

import threading
from collections.abc import Callable

from lib_worker.bins import listing, names
from lib_worker.bins.ledger import Ledger
from lib_worker.bins.pointer import Damaged, identify
from lib_worker.bins.progress import Progress
from lib_worker.context import Claim

Holder = tuple[str, str, str]
"""A workpiece's folder name in `input`, its id and its uid."""


class Claims:
    def __init__(self, station_folder: str, lineage: Ledger) -> None:
        self._input = f"{station_folder}/input"
        self._ledger = Ledger(f"{station_folder}/{names.CLAIMS}")
        self._lineage = lineage
        self._lock = threading.Lock()
        self._pending: dict[str, tuple[Holder, str]] = {}
        self._keys_of: dict[str, set[str]] = {}
        self._wants: dict[str, str] = {}
        self._loaded = False

    def claim(
        self, asker: Holder, notes: dict[str, str], in_progress: Callable[[str], bool]
    ) -> dict[str, Claim] | None:
        """The keys that others hold, with the rest now the asker's; None if it must ask again in a moment."""
        name, _, uid = asker
        with self._lock:
            if not self._loaded:
                for parked in listing.visible(self._input):
                    self._restore(parked)
                self._loaded = True
            self._ledger.refresh()
            self._lineage.refresh()
            self._wants.pop(name, None)
            held = {}
            for key in notes:
                if (record := self._ledger.get(key)) and record["uid"] != uid and not self._dismissed(record["uid"]):
                    held[key] = Claim(record["workpiece_id"], record["note"])
                elif key in self._pending and (pending := self._pending[key])[0][2] != uid:
                    (other, id, other_uid), note = pending
                    if in_progress(other) and not self._waits_for(other, name):
                        self._wants[name] = other
                        return None
                    if identify(f"{self._input}/{other}")["uid"] == other_uid:
                        held[key] = Claim(id, note)
            self._hold(asker, {key: note for key, note in notes.items() if key not in held})
            return held

    def settle(self, name: str) -> None:
        """A try has ended: the workpiece keeps only what its checkpoint, if it is still in `input`, says."""
        if self._loaded:
            with self._lock:
                self._wants.pop(name, None)
                for key in self._keys_of.pop(name, ()):
                    if key in self._pending and self._pending[key][0][0] == name:
                        del self._pending[key]
                self._restore(name)

    def _restore(self, name: str) -> None:
        try:
            checkpoint = Progress.of(f"{self._input}/{name}").checkpoint()
        except Damaged:
            return
        if checkpoint and checkpoint.get("claims"):
            own = identify(f"{self._input}/{name}")
            free = {key: note for key, note in checkpoint["claims"].items() if key not in self._pending}
            self._hold((name, own["workpiece_id"], own["uid"]), free)

    def _hold(self, holder: Holder, notes: dict[str, str]) -> None:
        self._pending.update((key, (holder, note)) for key, note in notes.items())
        self._keys_of.setdefault(holder[0], set()).update(notes)

    def _dismissed(self, uid: str) -> bool:
        return (self._lineage.get(uid) or {}).get("fate") == "dismissed"

    def _waits_for(self, name: str, other: str) -> bool:
        """Two that each want the other's key cannot both wait."""
        while name in self._wants:
            if (name := self._wants[name]) == other:
                return True
        return False

    def close(self) -> None:
        self._ledger.close()
