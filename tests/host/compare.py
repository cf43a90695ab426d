"""The virtual sm90 against a recording: `python -m host.compare [NAME...]` prints each difference."""

import os
import re
import sys
from collections import Counter

from host import recordings
from kernelgate.cuda.targets import Target
from kernelgate.virtual.session import open_session

# The relative error that a result may have, by the least exact type of its call.
TOLERANCES = {
    **dict.fromkeys(("float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"), 0.05),
    "bfloat16": 0.02,
    "float16": 0.003,
    "complex32": 0.003,
}
EXACT, ACCEPTED = 1e-4, "accepted here and refused there"
# These ops give random numbers, or memory that nothing has written.
UNDEFINED_VALUES = re.compile(
    r"rand|normal(_|\.|$)|uniform|bernoulli|multinomial|dropout|rrelu|cauchy|exponential|geometric"
    r"|empty|resize"
)


def are_close(real, virtual, tolerance):
    """Compares two of `summary_of_values`'s results."""
    if len(real) != len(virtual) or real[0] != virtual[0]:
        return False
    limit = tolerance * (real[1] + 0.1) if real[1:] else 0
    return all(abs(a - b) <= limit for a, b in zip(real[1:], virtual[1:], strict=True))


def refusal_difference(is_refused_there, is_refused_here):
    if is_refused_there != is_refused_here:
        return ACCEPTED if is_refused_there else "refused here alone"
    return None


def blas_difference(case, real, virtual):
    refused = ["raises" in each or each["statuses"][-1] != 0 for each in (real, virtual)]
    if found := refusal_difference(*refused):
        return found
    if "raises" in real:
        return None
    if real["statuses"] != virtual.get("statuses"):
        return "another status"
    # An fp16 compute type rounds each partial sum.
    tolerance = TOLERANCES.get("float16" if "16F" in case["compute"][:3] else case["d"], EXACT)
    pairs = zip(real.get("values", ()), virtual.get("values", ()), strict=True)
    return None if all(are_close(*pair, tolerance) for pair in pairs) else "other values"


def result_difference(case, real, virtual):
    """Compares two of `summary`'s results."""
    if isinstance(real, list) and isinstance(virtual, list) and real[0] == virtual[0]:
        real, virtual = real[1], virtual[1]
    if not (isinstance(real, dict) and isinstance(virtual, dict)):
        return None if real == virtual else "another result"
    for key in ("dtype", "shape", "cpu", "strides"):
        if real.get(key) != virtual.get(key):
            return "other strides" if key == "strides" else "another result"
    tolerance = max(TOLERANCES.get(name, EXACT) for name in (case["dtype"], real["dtype"]))
    is_close = are_close(real["values"], virtual["values"], tolerance)
    return None if is_close or UNDEFINED_VALUES.search(case["op"]) else "other values"


def aten_difference(case, real, virtual):
    if "raises" in real or "raises" in virtual:
        # A failed assertion in a kernel loses the device, and is an ordinary exception here.
        kinds = real.get("raises"), virtual.get("raises")
        # Code that catches cuDNN's RuntimeError also catches this subclass from torch's own kernel.
        is_subclass = kinds == ("RuntimeError", "NotImplementedError")
        is_alike = kinds[0] == kinds[1] or is_subclass or real.get("is_fatal")
        found = refusal_difference("raises" in real, "raises" in virtual)
        return found or (None if is_alike else "another exception")
    if case.get("captured"):
        return refusal_difference(not real["gives"][0], not virtual["gives"][0])
    if len(real["gives"]) != len(virtual["gives"]):
        return "another result"
    pairs = zip(real["gives"], virtual["gives"], strict=True)
    return next(filter(None, (result_difference(case, *pair) for pair in pairs)), None)


def runtime_difference(_call, real, virtual):
    if real == virtual:
        return None
    if virtual is None:
        return "a crash"
    return refusal_difference(bool(real[0]), bool(virtual[0])) or "another answer"


def calls_of(case, real, virtual):
    """Splits a case of the runtime into its calls, as far as the real process has lived."""
    return zip(case, real["calls"], [*virtual["calls"], *[None] * len(case)], strict=False)


SETS = {
    "aten": ("host.aten_calls", aten_difference),
    "blas": ("host.blas_calls", blas_difference),
    "runtime": ("host.runtime_calls", runtime_difference),
}


def differences(name, recording, chosen=None, workers=1, capability=90):
    """Returns how, the case and both answers, for each chosen case that differs."""
    module, difference = SETS[name]
    chosen = range(len(recording["cases"])) if chosen is None else chosen
    cases, real = ([recording[key][at] for at in chosen] for key in ("cases", "answers"))
    with open_session(Target(capability), os.environ) as session:
        virtual = recordings.answers_of(module, cases, session.env, workers)
    rows = zip(cases, real, virtual, strict=True)
    if name == "runtime":
        rows = (call for row in rows for call in calls_of(*row))
    return [(how, *row) for row in rows if (how := difference(*row))]


def main(names):
    for name in names:
        recording = recordings.load(name)
        found = differences(name, recording, None, os.cpu_count())
        count = sum(len(answer.get("calls", [answer])) for answer in recording["answers"])
        for how, case, real, virtual in found:
            print(f"{how}: {case}\n  real:    {real}\n  virtual: {virtual}")
        kinds = dict(Counter(row[0] for row in found))
        print(f"{name}: {1 - len(found) / count:.2%} of {count} calls agree. The rest: {kinds}")


if __name__ == "__main__":
    main(sys.argv[1:] or SETS)
