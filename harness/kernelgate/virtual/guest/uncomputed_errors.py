"""Decides which failures uncomputed values may explain, once host code has read such values.

`native/memory/uncomputed.c` knows whether it has. A failure that they explain is "could not check",
and any other is the project's. The device server and the probes use this module too.

| what failed                  | uncomputed values explain                                  |
|------------------------------|------------------------------------------------------------|
| a test, or a command         | any ending but a mistake in the source text: `may_explain` |
| a scenario, or a platform    | only an error that is typical of them: `is_typical`        |
| a server, or an evaluation   | the same errors, known from their text: `is_typical_text`  |

The rule is stricter for a scenario, because that may pass on uncomputed values. Under the looser
rule, hardly any scenario could fail once one of its kernels was not run.
"""

from __future__ import annotations

import re

from .protocol.messages import Thrown

# No value can cause these errors, which show a mistake in the source text.
_NEVER = (AttributeError, ImportError, NameError, SyntaxError, TypeError)
# Wrong values typically cause these errors. Subclasses are listed too, for their names in a log.
_TYPICAL = (
    AssertionError,
    *(LookupError, IndexError, KeyError),
    *(ArithmeticError, FloatingPointError, OverflowError, ZeroDivisionError),
)
_TYPICAL_TEXT = re.compile(
    "|".join([*(kind.__name__ for kind in _TYPICAL), r"(?i:\bnan\b|out of range)"])
)


def is_assertion(error: BaseException) -> bool:
    # `Failed` is pytest's, from `pytest.fail` and `pytest.raises`.
    return isinstance(error, AssertionError) or type(error).__name__ == "Failed"


def is_mistake_in_source(error: BaseException) -> bool:
    return isinstance(error, _NEVER)


def may_explain(error: Thrown) -> bool:
    """Returns whether uncomputed values may explain an ending, with or without an exception."""
    return not error.is_mistake_in_source


def is_typical(error: BaseException) -> bool:
    return isinstance(error, _TYPICAL) or is_assertion(error)


def is_typical_text(error: str) -> bool:
    return bool(_TYPICAL_TEXT.search(error))
