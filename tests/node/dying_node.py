"""`petdenoise serve`, which gets SIGKILL at the worst moment of the step that its first argument names."""

import itertools
import os
import signal
import sys

from petdenoise.cli import main
from petdenoise.node import dimse, spool
from petdenoise.scans.dicom import writer

# The third image is on disk but not acknowledged, is written into the result, or is in the archive but not ticked off.
STEPS = {"receiving": (spool.Spool, "store"), "denoising": (writer, "quantise"), "sending": (dimse, "_store")}
owner, name = STEPS[sys.argv[1]]
step, calls = getattr(owner, name), itertools.count(1)


def fatal_step(*arguments):
    result = step(*arguments)
    if next(calls) == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    return result


setattr(owner, name, fatal_step)
main(sys.argv[2:])
