import json
from pathlib import Path

import pytest


@pytest.fixture
def card(hiwl, clip):
    Path("card").mkdir()
    Path("card/cup.mp4").write_bytes(clip)
    hiwl("keygen", "k")


def test_clips_are_marked_for_recipients_and_traced(hiwl, card, encoded, decoded):
    Path("names.txt").write_text("Ann\nBob\n")
    embed = "embed", "card", "--recipients", "names.txt", "--output", "copies", "--key", "k"
    assert hiwl(*embed)[0] == 0
    assert "2 left as it was" in hiwl(*embed)[1]
    assert '"Ann" from 0:00.0 to 0:02' in hiwl("read", "copies/Ann", "--key", "k")[1]
    Path("leak.mp4").write_bytes(encoded(decoded(Path("copies/Bob/cup.mp4").read_bytes())[8:14], crf=28))
    trace = "trace", "leak.mp4", "--recipients", "names.txt", "--key", "k"
    status, printed, _ = hiwl(*trace, "--originals", "card", "--json", "--report", "report.html")
    assert (status, [each["recipient"] for each in json.loads(printed)["matches"]]) == (0, ["Bob"])
    assert "the frame at" in Path("report.html").read_text()
    status, printed, _ = hiwl(*trace, "--originals", "copies/Ann")
    assert status == 1 and "is a marked copy" in printed


def test_a_clip_is_marked_in_place_once(hiwl, card):
    embed = "embed", "card/cup.mp4", "--in-place", "--text", "mine", "--key", "k"
    assert hiwl(*embed)[0] == 0
    marked = Path("card/cup.mp4").read_bytes()
    assert hiwl(*embed)[0] == 0 and Path("card/cup.mp4").read_bytes() == marked
    assert json.loads(hiwl("read", "card", "--first", "--json", "--key", "k")[1])["text"] == "mine"


@pytest.mark.parametrize(
    "source, output", [("card/cup.mp4", "x.webm"), ("card/cup.mp4", "x.jpg"), ("cup.jpg", "x.mp4")]
)
def test_a_copy_is_never_named_like_another_kind_of_file(hiwl, card, source, output):
    status, _, error = hiwl("embed", source, "--output", output, "--text", "x")
    assert status == 2 and "named like" in error and not Path(output).exists()


def test_without_pyav_a_clip_names_the_extra(hiwl, card, monkeypatch):
    monkeypatch.setattr("hiwl_jax.video.kinds.is_supported", lambda: False)
    status, _, error = hiwl("read", "card/cup.mp4")
    assert status == 2 and "[video]" in error
