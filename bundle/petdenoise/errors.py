"""The error that users see."""


class InputError(ValueError):
    """Something the user can put right. The message names the file, the cause and the remedy.

    Messages reach logs, so they never hold a patient's name or ID.
    """

    def __init__(self, subject: object, cause: str, remedy: str) -> None:
        super().__init__(subject, cause, remedy)
        self.subject, self.cause, self.remedy = str(subject), cause, remedy

    def __str__(self) -> str:
        return f"{self.subject}: {self.cause}. {self.remedy}."
