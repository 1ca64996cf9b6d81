"""How a node is doing: for a health check, for Prometheus and for the status page."""

import shutil
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from statistics import median

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from petdenoise.node.admin import status_rows
from petdenoise.node.drift import trends
from petdenoise.node.entries import SHOWN_STATES
from petdenoise.node.settings import Settings
from petdenoise.node.spool import Spool
from petdenoise.reporting.page import Statement, filled
from petdenoise.words import plural

_PERIODS_S = {"Last hour": 3600, "Last day": 86400, "Last week": 7 * 86400}
_MOST_ROWS, _MOST_POINTS = 200, 120
_QUEUED = ("waiting", "denoising", "sending")


class Monitor(Collector):
    """Reads the spool and changes nothing.

    Args:
        faults: For each of the node's jobs whose last step ended in an unforeseen error, what that was.
    """

    def __init__(self, settings: Settings, spool: Spool, faults: Mapping[str, str]) -> None:
        self._settings, self._spool, self._faults = settings, spool, faults

    def troubles(self) -> list[str]:
        """Why the node cannot work. An archive that is down, or a series that failed, is not its own fault."""
        found = [f"{job} fails with {fault}" for job, fault in dict(self._faults).items()]
        if self._free_bytes() < self._settings.min_free_gb * 1e9:
            found.append("the spool's disk is nearly full, so images are refused")
        return found

    def _free_bytes(self) -> int:
        return shutil.disk_usage(self._spool.root).free

    def collect(self) -> Iterator[Metric]:
        """No label holds a UID, a description or an accession number."""
        held, readings, now = self._spool.series(), self._spool.readings(), time.time()
        yield GaugeMetricFamily("petdenoise_healthy", "1 if the health check passes", int(not self.troubles()))
        yield GaugeMetricFamily("petdenoise_spool_free_bytes", "Free space on the spool's disk", self._free_bytes())
        counts = Counter(series.shown_state for series in held)
        states = GaugeMetricFamily("petdenoise_series", "Series in the spool", labels=["state"])
        waits = GaugeMetricFamily("petdenoise_oldest_seconds", "The longest time in a state", labels=["state"])
        for state in SHOWN_STATES:
            states.add_metric([state], counts[state])
        for state in _QUEUED:
            waits.add_metric([state], max((now - each.changed for each in held if each.state == state), default=0))
        events = CounterMetricFamily("petdenoise_events", "Events of the audit log since the start", labels=["event"])
        for event, count in dict(self._spool.audit.counts).items():
            events.add_metric([event], count)
        yield from (states, waits, events)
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
        if counts["failed"]:
            said.append(Statement("alarm", f"{plural(counts['failed'], 'series', 'series')} failed."))
        if held_up := sum(row["state"] in _QUEUED and bool(row["reason"]) for row in rows):
            said.append(Statement("caution", f"{plural(held_up, 'series is', 'series are')} held up."))
        if counts["marked"]:
            said.append(Statement("caution", f"{plural(counts['marked'], 'series was', 'series were')} marked."))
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
                statements=said or [Statement("good", "All is well.")],
                counts={state: counts[state] for state in SHOWN_STATES},
                groups={name: [row for row in rows if row["state"] in states] for name, states in groups.items()},
                throughput=throughput,
                trends=found,
                most_rows=_MOST_ROWS,
                most_points=_MOST_POINTS,
            )
        )
