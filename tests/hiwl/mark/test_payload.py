import uuid

import numpy as np
import pytest
import scipy.stats

from hiwl_jax.mark import decoding, payload, reader
from hiwl_jax.mark.payload import Message, check_payload, seal, seal_packed, unseal


@pytest.mark.parametrize(
    "value",
    ["a", " é\n\0", "e\u0301", "写真は私のa", "😀" * 4, b"\0", b"abc\0\0", bytes(range(240, 256)), uuid.UUID(int=7)],
)
def test_exactly_what_went_in_comes_back(key, value):
    for message in Message(value), Message(value, b"\0abc", True), Message(value, b"\0abc", False):
        result = unseal(key, message.format, seal(key, message))
        assert (type(result.payload), result) == (type(value), message)
        assert unseal(b"another key", message.format, seal(key, message)) is None


@pytest.mark.parametrize(
    ("value", "message"),
    [("é" * 9, "18 bytes as UTF-8.*an ID"), (bytes(17), "17 bytes"), ("", "empty"), (5, "int"), ("\udc80", "Unicode")],
)
def test_a_payload_that_does_not_fit_is_refused(value, message):
    with pytest.raises(ValueError, match=message):
        check_payload(value)


@pytest.mark.parametrize("change", [{"payload": "recipient 2"}, {"serial": b"abce"}, {"bound": False}])
def test_similar_messages_give_unrelated_signs(key, change):
    message = Message("recipient 1", b"abcd", True)
    assert np.mean(seal(key, message) == seal(key, message._replace(**change))) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("header", [0b10_01_0000, 0b10_10_0011, 0b10_11_0000, 0b01_00_1111, 0b00_00_1111])
def test_a_hostile_public_frame_is_not_a_find(key, header):
    assert unseal(key, 2, seal_packed(key, 2, bytes([header]) + b"\xff" * 20)) is None


def test_false_alarms_come_as_often_as_a_shortened_tag_promises(key):
    rng, trials = np.random.default_rng(0), 600
    alarms = sum(
        len(list(payload.authentic_guesses(key, 2, rng.normal(size=payload.CODED_BITS[2]), 1))) for _ in range(trials)
    )
    assert scipy.stats.binomtest(alarms, trials * payload.GUESSES, 1 / 256).pvalue > 0.01


def test_the_search_stays_within_the_counted_hypotheses(marker, marked_photo, monkeypatch):
    decodings = []
    monkeypatch.setattr(decoding, "MOST_FAILURES", 2)
    monkeypatch.setattr(decoding, "unseal", lambda key, format, scores: decodings.append(format))
    assert not marker.read(marked_photo).found
    assert decodings.count(2) == 2 >= decodings.count(1)
    assert reader.FALSE_ALARM_BOUND < 3e-9
