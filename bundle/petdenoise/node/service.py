"""The running node: a listener, the status page, and a thread each for denoising, delivery and deletion."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

from petdenoise import __version__
from petdenoise.node.audit import LOG, without_values
from petdenoise.node.delivery import Courier
from petdenoise.node.monitor import Monitor
from petdenoise.node.processing import Processor
from petdenoise.node.receiver import listening
from petdenoise.node.settings import Settings
from petdenoise.node.spool import Spool
from petdenoise.node.web import serving

_IDLE_S, _AFTER_FAULT_S = 0.2, 10.0
# When the node stops, the archive gets this long to answer for the image that is on its way.
_LAST_ANSWER_S = 2.0


@contextmanager
def running(settings: Settings) -> Iterator[Spool]:
    """Run the node in the background. Leaving breaks off denoising and delivery, which the next start takes up."""
    archive, stopping = settings.require_servable(), threading.Event()
    with ExitStack() as stack:
        spool = stack.enter_context(closing(Spool(settings.spool, create=True)))
        stack.enter_context(spool.claimed())
        courier, processor = Courier(settings, spool, stopping), Processor(settings, spool, stopping)
        faults: dict[str, str] = {}
        if settings.status_port:
            stack.enter_context(serving(settings, Monitor(settings, spool, faults)))
        stack.enter_context(listening(settings, spool))
        address = f"{settings.ae_title}@{settings.host}:{settings.port}"
        spool.audit("started", listening=address, archive=str(archive), version=__version__, models=processor.weights)
        stack.callback(spool.audit, "stopped")
        steps = {"denoising": processor.process_next, "deletion": lambda: _delete_expired(settings, spool)}
        for job, step in steps.items():
            stack.callback(_start(job, step, stopping, faults).join)
        stack.callback(_end_delivery, courier, _start("delivery", courier.deliver_next, stopping, faults))
        stack.callback(stopping.set)
        yield spool


def _start(job: str, step: Callable[[], bool], stopping: threading.Event, faults: dict[str, str]) -> threading.Thread:
    thread = threading.Thread(target=_repeat, args=(job, step, stopping, faults), daemon=True)
    thread.start()
    return thread


def _end_delivery(courier: Courier, thread: threading.Thread) -> None:
    thread.join(_LAST_ANSWER_S)
    courier.hang_up()
    # Nothing can break off the look-up of a host name, so this wait has a limit too.
    thread.join(_LAST_ANSWER_S)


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
    return False
