"""The errors that users see, and the wording that messages share."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

# How OpenVINO, PyTorch, ITK, the loader of libraries and Python's threads say that they got no memory.
_NO_MEMORY = re.compile(
    r"bad_alloc|out of memory|(failed to|cannot|can't) alloc|failed to map segment|can't start new thread"
    r"|pthread_create has failed",
    re.IGNORECASE,
)


class InputError(ValueError):
    """Something the user can put right. The message names the file, the cause and the remedy.

    Messages reach logs, so they never hold a patient's name or ID.

    Attributes:
        subject: The file, option or setting.
        cause: What is wrong with it.
        remedy: What to do.
    """

    def __init__(self, subject: object, cause: str, remedy: str) -> None:
        super().__init__(subject, cause, remedy)
        self.subject, self.cause, self.remedy = str(subject), cause, remedy

    def __str__(self) -> str:
        return f"{self.subject}: {self.cause}. {self.remedy}."


def require_known_format(subject: object, found: float, known: int) -> None:
    """Refuse a stored file whose format number is past this release's."""
    if found > known:
        raise InputError(subject, "was written by a newer petdenoise", "Upgrade petdenoise")


def out_of_memory(subject: object) -> InputError:
    return InputError(subject, "does not fit into this computer's memory", "Free some, or use a larger one")


@contextmanager
def memory_guard(subject: object) -> Iterator[None]:
    """Turn any library's report of too little memory, even one that was wrapped, into `out_of_memory`."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause is not None and not _is_lack_of_memory(cause):
            cause = cause.__cause__
        if cause is None:
            raise
        raise out_of_memory(subject) from error


def _is_lack_of_memory(error: BaseException) -> bool:
    if isinstance(error, RuntimeError | ImportError):
        return bool(_NO_MEMORY.search(str(error)))
    return isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM)


def cause_behind(error: BaseException | None, *kinds: type[BaseException]) -> BaseException | None:
    """The error of one of these kinds that `error` is or was raised from. MONAI wraps what a component raises."""
    while error is not None and not isinstance(error, kinds):
        error = error.__cause__
    return error


def plural(count: int, noun: str, nouns: str = "") -> str:
    """Such as `1 scan` or `3 foci`."""
    return f"{count} {noun if count == 1 else nouns or noun + 's'}"
