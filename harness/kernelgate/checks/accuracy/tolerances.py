"""How far the logits may lie from the reference's. docs/accuracy.md gives the reasons."""

import math
import statistics
from collections.abc import Sequence

# In fp32, another summation order gives a mean KL near 1e-11, and a wrong eps 1e-7.
FP32_LIMIT = 1e-9
# In 16 bits, rounding alone gives a far larger KL, so the limit is this multiple of the reference's
# own KL (its noise).
NOISE_FACTOR = 1.5
# The margin, in standard errors. It is wider than a normal distribution would need, because one
# token's KL can be a hundred times the mean.
_STANDARD_ERRORS = 6


def kl_limit(noise: Sequence[float], everywhere: Sequence[float]) -> float:
    """Returns the highest mean KL that passes in one phase. Fewer tokens get a wider margin.

    `noise` has the reference's own KL at each token of the phase, and `everywhere` at each token of
    all phases. The margin comes from `everywhere`, since a few tokens may by chance have little
    noise.
    """
    own, usual = statistics.fmean(noise), statistics.fmean(everywhere)
    spread = statistics.pstdev(everywhere) * max(1, own / usual) if usual > 0 else 0
    room = _STANDARD_ERRORS * spread * math.sqrt(2 / len(noise))
    return max(FP32_LIMIT, NOISE_FACTOR * own, own + room)
