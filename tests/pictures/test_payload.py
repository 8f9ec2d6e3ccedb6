import uuid

import numpy as np
import pytest
import scipy.stats

from hiwl_jax.mark import payload, reader
from hiwl_jax.mark.payload import frame, seal, unseal
from watermark_common import error_code


@pytest.mark.parametrize(
    "value",
    ["a", " é\n\0", "e\u0301", "写真は私のa", "😀" * 4, b"\0", b"abc\0\0", bytes(range(240, 256)), uuid.UUID(int=7)],
)
def test_exactly_what_went_in_comes_back(key, value):
    result = unseal(key, seal(key, frame(value)))
    assert (type(result), result) == (type(value), value)
    assert unseal(b"another key", seal(key, frame(value))) is None


@pytest.mark.parametrize(
    ("value", "message"),
    [("é" * 9, "18 bytes as UTF-8.*an ID"), (bytes(17), "17 bytes"), ("", "empty"), (5, "int"), ("\udc80", "Unicode")],
)
def test_a_payload_that_does_not_fit_is_refused(value, message):
    with pytest.raises(ValueError, match=message):
        frame(value)


def test_similar_payloads_give_unrelated_signs(key):
    assert np.mean(seal(key, frame("recipient 1")) == seal(key, frame("recipient 2"))) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("header", [0b01_01_0000, 0b01_10_0011, 0b01_11_0000, 0b10_00_1111])
def test_a_hostile_public_frame_is_not_a_find(key, header):
    assert unseal(key, seal(key, bytes([header]) + b"\xff" * 16)) is None


def test_false_alarms_come_as_often_as_a_shortened_tag_promises(key):
    rng, trials = np.random.default_rng(0), 600
    alarms = sum(len(payload.authentic_frames(key, rng.normal(size=payload.CODED_BITS), 1)) for _ in range(trials))
    assert scipy.stats.binomtest(alarms, trials * payload.GUESSES, 1 / 256).pvalue > 0.01


def test_the_search_stays_within_the_counted_hypotheses(marker, marked_photo, monkeypatch):
    guesses = []
    monkeypatch.setattr(reader, "MOST_DECODINGS", 3)
    monkeypatch.setattr(
        reader, "unseal", lambda key, scores: guesses.extend(error_code.decode(scores, payload.GUESSES))
    )
    assert not marker.read(marked_photo).found
    assert len(guesses) == 3 * payload.GUESSES
    assert reader.FALSE_ALARM_BOUND <= 1e-6
