"""A fault that may last: logged when it begins and ends, and retried ever more slowly in between."""

import logging
import random

from lib_worker.errors import FobError

log = logging.getLogger("fob.link")


class Trouble:
    def __init__(self, name: str, consequence: str, recovery: str) -> None:
        self.text: str | None = None
        self._name, self._consequence, self._recovery = name, consequence, recovery
        self._failures = 0

    def note(self, error: Exception) -> float:
        """Returns the seconds to wait before the next try."""
        expected = isinstance(error, FobError | OSError)
        text = str(error) if expected else f"{type(error).__name__}: {error}"
        if text != self.text:
            extra = {"event": f"{self._name}_failing"}
            log.warning("%s %s", self._consequence, text, exc_info=None if expected else error, extra=extra)
        self.text = text
        self._failures += 1
        return min(0.05 * 2.0 ** min(self._failures, 10), 3) * random.uniform(0.5, 1)

    def clear(self) -> None:
        if self.text:
            log.info(self._recovery, extra={"event": f"{self._name}_restored"})
        self.text, self._failures = None, 0
