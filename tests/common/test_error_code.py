import itertools

import numpy as np
import pytest

from watermark_common import error_code


def test_encoding_is_convolution_with_the_generators():
    bits = np.random.default_rng(0).integers(2, size=40)
    taps = [[int(digit) for digit in reversed(binary)] for binary in ("101110001", "111101011")]
    expected = np.stack([np.convolve(bits, each) % 2 for each in taps], 1).ravel()
    np.testing.assert_array_equal(error_code.encode(bits), 2 * expected - 1)


@pytest.mark.parametrize("seed", range(5))
def test_the_first_two_guesses_are_those_of_an_exhaustive_search(seed):
    messages = np.array(list(itertools.product((False, True), repeat=10)))
    scores = np.random.default_rng(seed).normal(size=error_code.coded_length(10))
    ranked = np.argsort(-np.array([error_code.encode(message) for message in messages]) @ scores)
    np.testing.assert_array_equal(error_code.decode(scores, 2), messages[ranked[:2]])


def test_soft_list_decoding_repairs_one_wrong_bit_in_seven():
    rng, first, listed = np.random.default_rng(0), 0, 0
    for _ in range(60):
        bits = rng.random(176) < 0.5
        right = (error_code.decode(rng.normal(1.08 * error_code.encode(bits)), 32) == bits).all(1)
        first, listed = first + right[0], listed + right.any()
    assert listed >= max(40, first + 3)


def test_the_moments_are_those_of_all_the_codewords():
    codewords = np.array([error_code.encode(np.array(bits)) for bits in itertools.product((0, 1), repeat=9)])
    scores, tilts = np.random.default_rng(0).normal(size=codewords.shape[1]), np.array([0.1, 1.0, 8.0])
    expected = np.log(np.exp(np.outer(tilts, codewords @ scores)).mean(1))
    np.testing.assert_allclose(error_code.log_moments(scores, tilts), expected)
