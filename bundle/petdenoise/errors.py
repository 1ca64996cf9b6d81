"""The errors that users see."""


class InputError(ValueError):
    """Something the user can put right. The message names the file, the cause and the remedy.

    Messages reach logs, so they never hold a patient's name or ID.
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
    return InputError(subject, "does not fit into this computer's memory", "Use a larger one")


def cause_behind(error: BaseException | None, *kinds: type[BaseException]) -> BaseException | None:
    """The error of one of these kinds that `error` is or was raised from. MONAI wraps what a component raises."""
    while error is not None and not isinstance(error, kinds):
        error = error.__cause__
    return error
