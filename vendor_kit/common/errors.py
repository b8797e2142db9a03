"""The root of every error that a user can act on."""


class InsituError(Exception):
    """What went wrong, and what to do about it. The commands print both and exit 2."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}"
