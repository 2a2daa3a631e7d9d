"""How long a frame waits for resending, and how much of a budget goes to that and to parity."""

import math

from ..erasure import MAX_DATA_ROWS
from .spans import SPAN_S

LONGEST_WAIT_S = 0.5
BLIND_PARITY_SHARE = 0.08
"""Where nobody says what is lost. It makes good about 2%."""
_ASKING_S = 0.02
"""What a round of resending takes, besides the round trip."""
_ROUNDS = 4
DELAY_S = 0.19
"""What a frame may be held up by in the usual course: for resending, for a refresh, or by the ceiling."""
_FAILURES = 0.003
"""The share of spans that may stay damaged, or be late."""
_MOST_SHARE = 0.55


def resending_wait_s(round_trip_s: float, *, is_predicted: bool) -> float:
    """A predicted frame's damage spreads, so it is worth twice the wait."""
    return min(_ROUNDS * (round_trip_s + _ASKING_S), LONGEST_WAIT_S) / (1 if is_predicted else 2)


def parity_share(loss: float, burst: float, packets_per_s: float, round_trip_s: float = math.inf) -> float:
    """The least that, with resending, leaves few spans damaged. A span's packets are lost a burst at a time."""
    if loss <= 0:
        return 0.0
    draws = max(2, round(min(packets_per_s * SPAN_S, MAX_DATA_ROWS) / burst))
    # A burst takes requests and resendings several at a time, which costs about a round.
    rounds = max(0, int(DELAY_S / (round_trip_s + _ASKING_S)) - (burst > 2))
    failures = _FAILURES / loss**rounds
    beyond = 1.0
    for covered in range(draws):
        chance = math.comb(draws, covered) * loss**covered * (1 - loss) ** (draws - covered)
        if (beyond := beyond - chance) <= failures:
            return min(covered / draws, _MOST_SHARE)
    return _MOST_SHARE


def resending_share(loss: float, burst: float, packets_per_s: float, parity: float) -> float:
    """What parity leaves undone, and a standard deviation of one second's losses."""
    spread = min(loss, math.sqrt(loss * burst / packets_per_s))
    return max(0.0, min(max(0.0, loss - parity) + spread, _MOST_SHARE - parity))
