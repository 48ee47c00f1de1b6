"""The statistics that tell a pattern from a coincidence."""

import math
from collections.abc import Iterable

# No pattern is claimed for fewer records.
MIN_RECORDS = 5
# The highest probability that one search finds a pattern in random noise.
FALSE_ALARM_RATE = 1e-4
# A small sample may show no coincidence at all, so at least this many are always expected.
_MIN_EXPECTED = 0.1
_MAX_DRIFT = 0.1


def drift_allowance(sample_size: int) -> float:
    """How many records of a random sample may be drifted: _MAX_DRIFT, plus three standard deviations."""
    return _MAX_DRIFT * sample_size + 3 * math.sqrt(sample_size * _MAX_DRIFT * (1 - _MAX_DRIFT))


def is_unlikely(count: int, expected: float, odds: float = FALSE_ALARM_RATE) -> bool:
    """Whether `count` is over twice `expected`, and a Poisson count reaches it with a probability below `odds`."""
    if count <= 2 * expected:
        return False
    exactly = count * math.log(expected) - expected - math.lgamma(count + 1)
    return exactly - math.log(1 - expected / (count + 1)) < math.log(odds)


def stands_out(count: int, expected: float, tried: int = 1) -> bool:
    """Whether the best of `tried` candidates has too many records for chance, which would give it `expected`."""
    return count >= MIN_RECORDS and is_unlikely(count, max(expected, _MIN_EXPECTED), FALSE_ALARM_RATE / max(tried, 1))


def typical_count(counts: Iterable[int]) -> float:
    """The count to expect of a candidate, from those of similar ones. The largest may be a cause, so it is left out."""
    return max(sorted(counts)[:-1], default=0)


def contrast(hits_inside: int, inside: float, hits_outside: int, outside: float) -> float:
    """The log-likelihood ratio of one rate of hits inside and another outside, against one rate for all rows."""
    together = _log_likelihood(hits_inside + hits_outside, inside + outside)
    return _log_likelihood(hits_inside, inside) + _log_likelihood(hits_outside, outside) - together


def _log_likelihood(hits: int, rows: float) -> float:
    return sum(part * math.log(part / rows) for part in (hits, rows - hits) if part > 0)
