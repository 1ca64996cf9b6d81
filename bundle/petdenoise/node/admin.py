"""What the person in charge of a node can see and do, whether or not it is running."""

import time
from collections import Counter
from typing import Any

from petdenoise.errors import InputError
from petdenoise.node.entries import SHOWN_STATES, Series
from petdenoise.node.spool import Spool

_FACTS = {
    "accession": "accession {}",
    "sender": "from {}",
    "rule": "rule {}",
    "model": "model {}",
    "foci": "listed foci: {}",
}


def status_rows(spool: Spool) -> list[dict[str, Any]]:
    """One entry for each series in the spool, oldest first."""
    return [
        {
            "state": series.shown_state,
            "series": series.uid,
            "study": series.study,
            "description": series.description,
            "accession": series.accession,
            "sender": series.sender,
            "rule": series.rule,
            "model": series.model,
            "marks": series.marks.splitlines(),
            "foci": series.foci,
            "images": series.images,
            "declared": series.declared,
            "since": time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(series.changed)),
            "reason": series.reason,
            "result": series.result,
            "folder": str(spool.received(series)),
        }
        for series in spool.series()
    ]


def status_text(spool: Spool) -> str:
    rows = status_rows(spool)
    lines = []
    for row in rows:
        images = f"{row['images']}/{row['declared'] or '?'}"
        lines.append(f"{row['state']:9}  {row['since']}  {images:>9}  {row['series']}")
        facts = [row["description"], *(words.format(row[key]) for key, words in _FACTS.items() if row[key])]
        details = (", ".join(filter(None, facts)), row["reason"], *(f"MARKED: {mark}" for mark in row["marks"]))
        lines += [f"{'':11}{detail}" for detail in details if detail]
    counts = Counter(row["state"] for row in rows)
    return "\n".join([*lines, ", ".join(f"{counts[state]} {state}" for state in SHOWN_STATES)])


def retry(spool: Spool, uid: str | None) -> int:
    """Take one series, or else every failed or postponed one, up again now. Return how many there were."""
    troubled = [series for series in spool.series() if series.state == "failed" or series.due]
    chosen = _named(spool, uid) if uid else troubled
    for series in chosen:
        if series.state == "sending":
            spool.move(series, "sending")
        else:
            spool.reopen(series, delivered="")
        spool.audit("retried", series=series.uid)
    return len(chosen)


def accept(spool: Spool, uid: str) -> None:
    """Take a series as whole with the images that it has, whatever its count and its senders say."""
    for series in _named(spool, uid):
        if not spool.reopen(series, accepted=True):
            raise InputError(uid, "is still coming", "Wait until it has all its images")
        spool.audit("accepted", series=series.uid, images=series.images, declared=series.declared)


def discard(spool: Spool, uid: str) -> None:
    """Delete a series, and end its delivery."""
    for series in _named(spool, uid):
        if series.state in ("waiting", "denoising") or not spool.delete(series):
            raise InputError(uid, "is being received or denoised", "Try again when that has ended")
        spool.audit("discarded", series=series.uid)


def _named(spool: Spool, uid: str) -> list[Series]:
    found = [series for series in spool.series() if series.uid == uid.strip()]
    if not found:
        raise InputError(uid, "is not a series in this spool", "Copy its UID from `petdenoise serve --status`")
    return found
