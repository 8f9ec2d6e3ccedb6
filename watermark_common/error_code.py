"""A rate-1/2 convolutional code of constraint length 9, with soft list decoding."""

from collections.abc import Iterator

import numpy as np

MEMORY = 8
_STATES = 1 << MEMORY
_GENERATORS = np.array([0o561, 0o753])

# A register holds the newest input in its lowest bit. Row r is the pair of signs that register r sends.
_SIGNS = 2 * (np.bitwise_count(np.arange(2 * _STATES)[:, None] & _GENERATORS) % 2).astype(np.float32) - 1


def coded_length(bits: int) -> int:
    return 2 * (bits + MEMORY)


def encode(bits: np.ndarray) -> np.ndarray:
    """The codeword as signs, -1 for a 0. Eight zeros follow the message, to bring the register back to rest."""
    return _SIGNS[np.convolve(bits.astype(int), 1 << np.arange(MEMORY + 1))].ravel()


def decode(scores: np.ndarray, count: int) -> np.ndarray:
    """All of `guesses`, as an array (count, bits)."""
    return np.array(list(guesses(scores, count)))


def guesses(scores: np.ndarray, count: int) -> Iterator[np.ndarray]:
    """Up to `count` likely messages, best first, for scores proportional to log-likelihood ratios.

    The first is Viterbi's. The others each leave its path once, where that costs least: a check on the message then
    repairs most single error bursts.
    """
    branches = (scores.reshape(-1, 2).astype(np.float32) @ _SIGNS.T).reshape(-1, 2, _STATES)
    steps = len(branches)
    totals = np.full(_STATES, -1e30, np.float32)
    totals[0] = 0
    advantages = np.empty((steps, _STATES), np.float32)  # How much better it is to arrive from an oldest bit of 1.
    for step, branch in enumerate(branches):
        arrivals = totals.repeat(2).reshape(2, _STATES) + branch
        advantages[step], totals = arrivals[1] - arrivals[0], np.maximum(*arrivals)

    def trace_back(detours: np.ndarray) -> np.ndarray:
        paths = np.zeros((steps, len(detours)), int)
        for step in range(steps - 1, 0, -1):
            oldest = (advantages[step, paths[step]] > 0) ^ (detours == step)
            paths[step - 1] = (paths[step] + oldest * _STATES) >> 1
        return paths

    best = [0] * steps
    for step in range(steps - 1, 0, -1):
        best[step - 1] = (best[step] + _STATES * (advantages.item(step, best[step]) > 0)) >> 1
    yield (np.array(best[:-MEMORY]) & 1).astype(bool)
    costs = np.abs(advantages[np.arange(steps), best])[MEMORY:]
    yield from (trace_back(MEMORY + np.argsort(costs)[: count - 1])[:-MEMORY].T & 1).astype(bool)


def log_moments(scores: np.ndarray, tilts: np.ndarray) -> np.ndarray:
    """For each tilt t, log E[exp(t * scores @ codeword)] over all codewords, by the forward algorithm."""
    pairs = scores.reshape(-1, 2) @ _SIGNS.T.astype(float)
    totals = np.full((len(tilts), _STATES), -np.inf)
    totals[:, 0] = 0
    for branch in pairs:
        arrivals = (totals.repeat(2, 1) + tilts[:, None] * branch).reshape(-1, 2, _STATES)
        totals = np.logaddexp(arrivals[:, 0], arrivals[:, 1])
    return totals[:, 0] - (len(pairs) - MEMORY) * np.log(2)
