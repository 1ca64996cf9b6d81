"""The audit log: one JSON object a line, with UIDs and never a patient's name or ID."""

import json
import logging
import os
import traceback
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

LOG = logging.getLogger("petdenoise.node")
EVENTS = (
    *("started", "stopped", "rejected", "refused", "receiving", "corrected", "denoised", "marked", "skipped", "failed"),
    *("postponed", "delivered", "forwarded", "warning", "alert", "deleted"),
)
"""Those of a running node. Each is counted from 0, so that a monitor sees the first one as a rise."""


def private_opener(path: str, flags: int) -> int:
    """For `open`: a new file is readable by its owner alone."""
    return os.open(path, flags, 0o600)


def without_values(error: Exception) -> str:
    """An unforeseen error's kind and place. Its message is left out, as it may quote a header."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {Path(place.filename).name}, line {place.lineno}"


class AuditLog:
    """Appends events to a file, which may be rotated at any time, and echoes them to the node's log."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.counts: Counter[str] = Counter(dict.fromkeys(EVENTS, 0))

    def __call__(self, event: str, **facts: object) -> None:
        self.counts[event] += 1
        line = json.dumps({"time": datetime.now(UTC).isoformat(timespec="seconds"), "event": event, **facts})
        brief = (f"{name}={json.dumps(fact)}" for name, fact in facts.items() if not isinstance(fact, dict))
        LOG.info("%s %s", event, " ".join(brief))
        try:
            with open(self.path, "a", encoding="utf-8", opener=private_opener) as log:
                log.write(line + "\n")
                log.flush()
                os.fsync(log.fileno())
        except OSError as error:
            # A full disk must not stop delivery, which is what frees it.
            LOG.error("The audit log cannot be written (%s): %s", error.strerror, line)
