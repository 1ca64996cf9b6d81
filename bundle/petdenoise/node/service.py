"""The running node: a listener, the status page, and a thread each for denoising, deletion and each destination."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from petdenoise import __version__
from petdenoise.node.audit import LOG, without_values
from petdenoise.node.delivery import Courier
from petdenoise.node.monitor import Monitor
from petdenoise.node.processing import Processor
from petdenoise.node.receiver import listening
from petdenoise.node.settings import Settings
from petdenoise.node.spool import Spool
from petdenoise.node.status_server import serving

_IDLE_S, _AFTER_FAULT_S = 0.2, 10.0
# When the node stops, the archive gets this long to answer for the image that is on its way.
_LAST_ANSWER_S = 2.0
# An image that an archive routes back within this time is known, however soon its series was deleted.
_REMEMBERED_HOURS = 24.0


@contextmanager
def running(settings: Settings) -> Iterator[Spool]:
    """Run the node in the background. Leaving breaks off denoising and delivery, which the next start takes up."""
    settings.require_servable()
    stopping = threading.Event()
    with ExitStack() as stack:
        spool = stack.enter_context(closing(Spool(settings.spool, create=True)))
        stack.enter_context(spool.claimed())
        couriers = [Courier(each, settings, spool, stopping) for each in settings.forward]
        processor = Processor(settings, spool, stopping)
        faults: dict[str, str] = {}
        if settings.status_port:
            stack.enter_context(serving(settings, Monitor(settings, spool, faults, processor.approvals)))
        spool.outbox.set_destinations([courier.name for courier in couriers])
        stack.enter_context(listening(settings, spool))
        address = f"{settings.ae_title}@{settings.host}:{settings.port}"
        facts = {"archive": ", ".join(spool.outbox.destinations), "version": __version__, "models": processor.weights}
        spool.audit("started", listening=address, **facts, approvals=[each.sha256 for each in processor.approvals])
        stack.callback(spool.audit, "stopped")
        steps = {"denoising": processor.process_next, "deletion": lambda: _delete_expired(settings, spool)}
        for job, step in steps.items():
            stack.callback(_start(job, step, stopping, faults).join)
        threads = [_start(f"delivery {n}", each.deliver_next, stopping, faults) for n, each in enumerate(couriers, 1)]
        stack.callback(_end_delivery, couriers, threads)
        stack.callback(stopping.set)
        yield spool


def _start(job: str, step: Callable[[], bool], stopping: threading.Event, faults: dict[str, str]) -> threading.Thread:
    thread = threading.Thread(target=_repeat, args=(job, step, stopping, faults), daemon=True)
    thread.start()
    return thread


def _end_delivery(couriers: Sequence[Courier], threads: Sequence[threading.Thread]) -> None:
    _join(threads)
    for courier in couriers:
        courier.link.hang_up()
    # Nothing can break off a web request or the look-up of a host name, so this wait has a limit too.
    _join(threads)


def _join(threads: Sequence[threading.Thread]) -> None:
    deadline = time.monotonic() + _LAST_ANSWER_S
    for thread in threads:
        thread.join(deadline - time.monotonic())


def _repeat(job: str, step: Callable[[], bool], stopping: threading.Event, faults: dict[str, str]) -> None:
    """Take a step whenever there is one. No fault ends the thread, as the node would go on acknowledging."""
    while not stopping.is_set():
        try:
            is_busy = step()
            faults.pop(job, None)
            if not is_busy:
                stopping.wait(_IDLE_S)
        except Exception as error:
            faults[job] = without_values(error)
            LOG.error("Trying again after %s", faults[job])
            stopping.wait(_AFTER_FAULT_S)


def _delete_expired(settings: Settings, spool: Spool) -> bool:
    for series in spool.expired(before=time.time() - settings.keep_hours * 3600):
        if spool.delete(series):
            spool.audit("deleted", series=series.uid)
    spool.outbox.forget_before(time.time() - max(settings.keep_hours, _REMEMBERED_HOURS) * 3600)
    return False
