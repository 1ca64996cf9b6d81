"""What the person in charge of a node can see and do, whether or not it is running."""

import shlex
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from petdenoise.errors import InputError, plural
from petdenoise.node.entries import SHOWN_STATES, Series
from petdenoise.node.outbox import RESULT, Delivery
from petdenoise.node.spool import Spool

_REMOVE = "Remove it from every destination, with any harmonised series and evidence."
_FACTS = {
    "accession": "accession {}",
    "sender": "from {}",
    "images": "images: {}",
    "rule": "rule {}",
    "model": "model {}",
    "foci": "places to check in the original: {}",
}


def status_rows(spool: Spool) -> list[dict[str, Any]]:
    """One entry for each series in the spool, oldest first."""
    deliveries = defaultdict(list)
    for delivery in sorted(spool.outbox.deliveries(), key=lambda each: (each.kind != RESULT, each.destination)):
        deliveries[delivery.series].append(delivery)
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
            "since": _clock(series.changed),
            "reason": series.reason,
            "result": series.result,
            "folder": str(spool.received(series)),
            "deliveries": [
                {"destination": each.destination, "of": each.kind, "waiting": bool(each.waiting)}
                | {"sent": each.sent, "reason": each.reason}
                for each in deliveries[series.name]
            ],
            "happened": list(_happened(series, deliveries[series.name])),
            "commands": dict(_commands(spool, series, deliveries[series.name])),
        }
        for series in spool.series()
    ]


def alert_rows(spool: Spool) -> list[dict[str, Any]]:
    """One entry for each alert that stands, oldest first."""
    return [
        {
            "state": "alert",
            "series": alert.series,
            "description": alert.description,
            "accession": alert.accession,
            "since": _clock(alert.time),
            "reason": alert.text,
            "result": alert.result,
            "happened": [f"The old series has the UID {alert.result}.", _REMOVE],
            "commands": {"When that is done": _command(spool, "--clear", alert.series)},
        }
        for alert in spool.corrections.alerts()
    ]


def _clock(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def _happened(series: Series, deliveries: Sequence[Delivery]) -> Iterator[str]:
    """Where the result and the original are, in sentences."""
    results = [each for each in deliveries if each.kind == RESULT]
    if series.state in ("failed", "skipped"):
        yield "It was not denoised." if not series.result else "It was not denoised again."
    elif series.state == "done" and not results:
        yield "The result was delivered."
    for each in deliveries:
        if each.kind == RESULT and series.state not in ("sending", "done"):
            continue
        what, verb = ("The result", "delivered") if each.kind == RESULT else ("The original", "forwarded unchanged")
        if each.waiting:
            yield f"{what} waits for {each.destination}{f', which {each.reason}' if each.reason else ''}."
        elif each.sent or each.kind == RESULT:
            yield f"{what} was {verb} to {each.destination}."
        else:
            yield f"{what} was not sent to {each.destination}, which has it."


def _commands(spool: Spool, series: Series, deliveries: Sequence[Delivery]) -> Iterator[tuple[str, str]]:
    if series.state == "failed" and series.incomplete:
        yield "If it is whole as it is", _command(spool, "--accept", series.uid)
    if series.state == "failed" or any(each.reason for each in deliveries):
        yield "To try again now", _command(spool, "--retry", series.uid)
        yield "To delete it from the node", _command(spool, "--discard", series.uid)


def _command(spool: Spool, *words: str) -> str:
    """A site's install is seldom on the path, so the program is named as it was started."""
    program = Path(sys.argv[0]).absolute()
    name = str(program) if program.name == "petdenoise" else "petdenoise"
    return shlex.join([name, "serve", "--spool", str(spool.root.absolute()), *words])


def status_text(spool: Spool) -> str:
    rows, alerts = status_rows(spool), alert_rows(spool)
    lines = []
    for row in (*rows, *alerts):
        images = f"{row['images']}/{row['declared'] or '?'}" if "images" in row else ""
        lines.append(f"{row['state']:9}  {row['since']}  {images:>9}  {row['series']}")
        details = [", ".join(filter(None, (row["description"], *facts_of(row)))), shown_reason(row)]
        details += [*(f"MARKED: {mark}" for mark in row.get("marks", ())), *row.get("happened", ())]
        details += [f"{purpose}: {command}" for purpose, command in row["commands"].items()]
        lines += [f"{'':11}{detail}" for detail in details if detail]
    counts = Counter(row["state"] for row in rows)
    totals = [*(f"{counts[state]} {state}" for state in SHOWN_STATES), plural(len(alerts), "alert")]
    return "\n".join([*lines, ", ".join(totals)])


def facts_of(row: dict[str, Any]) -> list[str]:
    return [words.format(row[key]) for key, words in _FACTS.items() if row.get(key)]


def shown_reason(row: dict[str, Any]) -> str:
    """That of a result which is held up is among what `happened`."""
    is_held_up = any(each["of"] == RESULT and each["reason"] for each in row.get("deliveries", ()))
    return "" if is_held_up else str(row["reason"])


def retry(spool: Spool, uid: str | None) -> int:
    """Take one series, or else every failed or postponed one, up again now. Return how many there were."""
    held_up = {each.series for each in spool.outbox.deliveries() if each.reason}
    troubled = [each for each in spool.series() if each.state == "failed" or each.due or each.name in held_up]
    chosen = _named(spool, uid) if uid else troubled
    for series in chosen:
        spool.outbox.hurry(series)
        if series.shown_state != "sending":
            with spool.transaction():
                if spool.reopen(series, delivered="", result="") and series.state in ("done", "skipped"):
                    spool.unpost(series)
        spool.audit("retried", series=series.uid)
    return len(chosen)


def clear(spool: Spool, uid: str) -> None:
    """Take down the alerts about a series, once its outdated result is out of the archive."""
    if not spool.corrections.clear(uid.strip()):
        raise InputError(uid, "has no alert", "Copy the command from `petdenoise serve --status`")
    spool.audit("cleared", series=uid.strip())


def accept(spool: Spool, uid: str) -> None:
    """Take a series as whole with the images that it has, whatever its count and its senders say."""
    for series in _named(spool, uid):
        if not spool.reopen(series, accepted=True):
            raise InputError(uid, "is still coming", "Wait until it has all its images")
        spool.audit("accepted", series=series.uid, images=series.images, declared=series.declared)


def discard(spool: Spool, uid: str) -> list[str]:
    """Delete a series, and end its delivery. Returns what was still waiting, in words."""
    lost = []
    for series in _named(spool, uid):
        waiting = spool.outbox.deliveries("series=? AND waiting", series.name)
        if series.state in ("waiting", "denoising") or not spool.delete(series):
            raise InputError(uid, "is being received or denoised", "Try again when that has ended")
        lost += [f"The {each.kind} had not reached {each.destination}." for each in waiting]
        spool.audit("discarded", series=series.uid, undelivered=lost)
    return lost


def _named(spool: Spool, uid: str) -> list[Series]:
    found = [series for series in spool.series() if series.uid == uid.strip()]
    if not found:
        raise InputError(uid, "is not a series in this spool", "Copy its UID from `petdenoise serve --status`")
    return found
