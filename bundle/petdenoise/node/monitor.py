"""How a node is doing: for a health check, for Prometheus and for the status page."""

import sqlite3
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from petdenoise import __version__
from petdenoise.errors import plural
from petdenoise.node.admin import alert_rows, facts_of, shown_reason, status_rows
from petdenoise.node.drift import trends
from petdenoise.node.entries import SHOWN_STATES, TEST_MODEL
from petdenoise.node.settings import Settings
from petdenoise.node.spool import Spool
from petdenoise.qualification.approval import Approval
from petdenoise.reporting.page import Statement, filled

_PERIODS_S = {"Last hour": 3600, "Last day": 86400, "Last week": 7 * 86400}
_MOST_ROWS, _MOST_POINTS = 200, 120
_QUEUED = ("waiting", "denoising", "sending")


class Monitor(Collector):
    """Reads the spool and changes nothing.

    Args:
        faults: For each of the node's jobs whose last step ended in an unforeseen error, what that was.
    """

    def __init__(
        self, settings: Settings, spool: Spool, faults: Mapping[str, str], approvals: Sequence[Approval]
    ) -> None:
        self._settings, self._spool, self._faults, self._approvals = settings, spool, faults, approvals

    def troubles(self) -> list[str]:
        """Why the node cannot work. An archive that is down, or a series that failed, is not its own fault."""
        found = [f"{job} fails with {fault}" for job, fault in dict(self._faults).items()]
        if self._spool.free_bytes < self._settings.min_free_gb * 1e9:
            found.append("the spool's disk is nearly full, so images are refused")
        try:
            self._spool.try_writing()
        except (OSError, sqlite3.Error) as error:
            found.append(f"the spool cannot be written ({getattr(error, 'strerror', error)})")
        return found

    def _queues(self) -> dict[str, tuple[int, float, str]]:
        """For each destination: how many series wait, the longest wait in seconds, and why."""
        queues = {}
        for name in self._spool.outbox.destinations:
            waiting = self._spool.outbox.deliveries("waiting AND destination=?", name)
            longest = max((time.time() - each.since for each in waiting), default=0)
            reason = next((each.reason for each in reversed(waiting) if each.reason), "")
            queues[name] = len({each.series for each in waiting}), longest, reason
        return queues

    def _on_qualification(self) -> Iterator[Statement]:
        if TEST_MODEL in self._settings.models:
            yield Statement("caution", "This is a test: the model identity denoises nothing.")
        if not self._approvals:
            detail = "Every protocol is denoised, and none is marked NOT QUALIFIED. Give the node --approved FILE."
            yield Statement("caution", "No approvals: nothing checks that a series was qualified.", detail)
        for version in sorted({each.petdenoise for each in self._approvals} - {__version__}):
            yield Statement("caution", f"An approval is from petdenoise {version}.", "Qualify again with this release.")

    def collect(self) -> Iterator[Metric]:
        """No label holds a UID, a description or an accession number."""
        held, readings, now = self._spool.series(), self._spool.readings(), time.time()
        yield GaugeMetricFamily("petdenoise_healthy", "1 if the health check passes", int(not self.troubles()))
        yield GaugeMetricFamily("petdenoise_spool_free_bytes", "Free space on the spool's disk", self._spool.free_bytes)
        counts = Counter(series.shown_state for series in held)
        states = GaugeMetricFamily("petdenoise_series", "Series in the spool", labels=["state"])
        waits = GaugeMetricFamily("petdenoise_oldest_seconds", "The longest time in a state", labels=["state"])
        for state in SHOWN_STATES:
            states.add_metric([state], counts[state])
        for state in _QUEUED:
            waits.add_metric(
                [state], max((now - each.changed for each in held if each.shown_state == state), default=0)
            )
        events = CounterMetricFamily("petdenoise_events", "Events of the audit log since the start", labels=["event"])
        for event, count in dict(self._spool.audit.counts).items():
            events.add_metric([event], count)
        queued = GaugeMetricFamily("petdenoise_destination_series", "Series that wait", labels=["destination"])
        oldest = GaugeMetricFamily("petdenoise_destination_oldest_seconds", "The longest wait", labels=["destination"])
        for name, (count, longest, _) in self._queues().items():
            queued.add_metric([name], count)
            oldest.add_metric([name], longest)
        yield from (states, waits, events, queued, oldest)
        yield GaugeMetricFamily("petdenoise_alerts", "Alerts that stand", len(self._spool.corrections.alerts()))
        yield GaugeMetricFamily("petdenoise_approvals", "Approvals that the node has", len(self._approvals))
        if readings:
            yield GaugeMetricFamily("petdenoise_denoising_seconds", "Time for the last series", readings[-1].seconds)
        labels = ["scanner", "measure"]
        typical = GaugeMetricFamily("petdenoise_scanner_median", "Median of the latest series", labels=labels)
        drift = GaugeMetricFamily("petdenoise_scanner_drift", "1 while a measure drifts", labels=labels)
        for trend in trends(readings):
            typical.add_metric([trend.scanner, trend.measure.name], trend.typical)
            drift.add_metric([trend.scanner, trend.measure.name], int(trend.drifts))
        yield from (typical, drift)

    def page(self) -> str:
        rows, readings, now = status_rows(self._spool)[::-1], self._spool.readings(), time.time()
        found, counts = trends(readings), Counter(row["state"] for row in rows)
        said = [Statement("alarm", f"The node is not healthy: {trouble}.") for trouble in self.troubles()]
        if alerts := alert_rows(self._spool):
            outdated = plural(len(alerts), "outdated series is", "outdated series are")
            said.append(
                Statement("alarm", f"{plural(len(alerts), 'alert')}: {outdated} in the archive after a correction.")
            )
        if counts["failed"]:
            said.append(Statement("alarm", f"{plural(counts['failed'], 'series', 'series')} failed."))
        if held_up := sum(map(_is_held_up, rows)):
            said.append(Statement("caution", f"{plural(held_up, 'series is', 'series are')} held up."))
        if counts["marked"]:
            said.append(
                Statement("caution", f"{plural(counts['marked'], 'series was', 'series were')} delivered with a mark.")
            )
        said += [Statement("caution", trend.warning) for trend in found if trend.drifts]
        throughput = {}
        for period, length in _PERIODS_S.items():
            seconds = [reading.seconds for reading in readings if reading.time > now - length]
            throughput[period] = (len(seconds), median(seconds) if seconds else None)
        groups = {"Failed": ("failed",), "Marked": ("marked",), "Queue": _QUEUED, "Finished": ("done", "skipped")}
        return "".join(
            filled(
                "status.html",
                title=self._settings.ae_title,
                now=time.strftime("%Y-%m-%d %H:%M:%S"),
                statements=[*said, *self._on_qualification()]
                + [Statement("good", "All is well with the queue.")] * (not said),
                alerts=alerts,
                queues=self._queues(),
                approvals=self._approvals,
                settings=self._settings,
                shown_reason=shown_reason,
                facts_of=facts_of,
                counts={state: counts[state] for state in SHOWN_STATES},
                groups={name: [row for row in rows if row["state"] in states] for name, states in groups.items()},
                throughput=throughput,
                trends=found,
                most_rows=_MOST_ROWS,
                most_points=_MOST_POINTS,
            )
        )


def _is_held_up(row: dict[str, Any]) -> bool:
    return (row["state"] == "denoising" and bool(row["reason"])) or any(each["reason"] for each in row["deliveries"])
