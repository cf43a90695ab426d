"""Errors that say why a kernel is not run. Each message completes "The kernel was not run: ..."."""

from kernelgate.errors import InputError


class NotEmulatedError(InputError):
    pass


class BadPtxError(NotEmulatedError):
    """The PTX is malformed: no compiler would have written it."""

    def __init__(self, problem: str, near: str = "") -> None:
        shown = " ".join(near[:400].split())[:80]
        where = f", at {shown!r}" if shown else ""
        super().__init__(f"its PTX is damaged: {problem}{where}")


class LackingError(NotEmulatedError):
    """The PTX is valid, as far as the emulator can tell, but uses an unsupported feature."""

    def __init__(self, what: str) -> None:
        super().__init__(f"the emulator lacks {what[:200]}")


class TooLargeError(NotEmulatedError):
    def __init__(self, what: str, size: int, limit: int) -> None:
        super().__init__(f"it has {size:,} {what}, and the emulator's limit is {limit:,}")


def check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise TooLargeError(what, size, limit)
