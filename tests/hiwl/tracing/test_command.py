"""`hiwl trace`, from marking for recipients to the report."""

import base64
import hashlib
import io
import json
import os
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage import data

from hiwl_jax.cli import main
from hiwl_jax.files import originals

HOSTILE = '<script>alert("&")</script> Agency'
NAMES = "Ann", "Bo", HOSTILE
RECORD = "--manifest", "copies/hiwl-record.csv"
LIST = "--recipients", "names.txt"


@pytest.fixture(scope="module")
def delivery(tmp_path_factory, photo):
    """Four originals, a copy of one for each recipient, and a crop of Bo's as a leak."""
    (folder := tmp_path_factory.mktemp("delivery")).joinpath("photos").mkdir()
    for name, pixels in {
        "cup": photo,
        "cat": data.chelsea(),
        "rocket": data.rocket(),
        "crew": data.astronaut(),
    }.items():
        Image.fromarray(pixels).save(folder / f"photos/{name}.png")
    (folder / "names.txt").write_text("\n".join(NAMES))
    (folder / "k").write_text("watermark-key-1:" + "5a" * 32)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main(["embed", "photos/cup.png", *LIST, "--output", "copies", "--key", "k"]) == 0
    Image.open(folder / "copies/Bo/cup.png").crop((80, 50, 520, 370)).save(folder / "leak.jpg", quality=85)
    return folder


@pytest.fixture
def trace(hiwl, delivery):
    shutil.copytree(delivery, ".", dirs_exist_ok=True)

    def run(*arguments):
        status, printed, _ = hiwl("trace", *arguments, "--originals", "photos", "--key", "k", "--json")
        records = [json.loads(line) for line in printed.splitlines()]
        return status, sorted(match["recipient"] for each in records for match in each.get("matches", ())), records

    return run


def save_again(name="cup.jpg", change=lambda image: image):
    change(Image.open("photos/cup.png")).save(f"photos/{name}", quality=92)
    Path("photos/cup.png").unlink()


def test_every_way_of_giving_the_recipients_names_the_leaker(trace):
    Path("manifest.csv").write_text("file,text\ngone.jpg,Ann\ngone.jpg,Bo\n")
    for among in (LIST, RECORD, ("--text", "Bo"), ("--manifest", "manifest.csv")):
        status, named, (record,) = trace("leak.jpg", *among)
        assert (status, named, record["originals"]) == (0, ["Bo"], ["photos/cup.png"])
    np.testing.assert_allclose(record["matches"][0]["outline"][0], (-80, -50), atol=2)


def test_a_mirrored_leak_is_outlined_as_it_lies(trace):
    Image.open("leak.jpg").transpose(Image.Transpose.FLIP_LEFT_RIGHT).save("mirrored.png")
    (match,) = trace("mirrored.png", *LIST)[2][0]["matches"]
    np.testing.assert_allclose(match["outline"], [(520, -50), (-80, -50), (-80, 350), (520, 350)], atol=2)


def test_p_values_allow_for_the_number_of_originals(trace):
    among_four = trace("leak.jpg", *LIST)[2][0]["matches"][0]["log10_p_value"]
    for name in ("cat", "rocket", "crew"):
        Path(f"photos/{name}.png").unlink()
    alone = trace("leak.jpg", *LIST)[2][0]["matches"][0]["log10_p_value"]
    assert among_four - alone == pytest.approx(np.log10(4), abs=0.02)


def test_it_tells_no_original_from_no_name_from_an_error(trace, hiwl):
    Image.fromarray(data.camera()).save("other.png")
    status, printed, _ = hiwl("trace", "other.png", "leak.jpg", "--originals", "photos", "--text", "Ann", "--key", "k")
    assert status == 1
    assert printed.splitlines() == [
        "other.png: no original of it was found",
        "leak.jpg: it looks like photos/cup.png, but names nobody",
    ]
    Path("photos/broken.jpg").write_bytes(b"\xff\xd8\xff")
    assert trace("missing.jpg", "leak.jpg", *LIST)[:2] == (2, ["Bo"])
    assert "needs the one --key" in hiwl("trace", "leak.jpg", "--originals", "photos", *LIST)[2]


def test_all_who_averaged_are_named_although_near_duplicates_and_copies_lie_among_the_originals(trace, photo):
    copies = [np.asarray(Image.open(f"copies/{name}/cup.png"), float) for name in ("Ann", "Bo")]
    Image.fromarray(np.mean(copies, 0).round().astype(np.uint8)).save("average.png")
    for number in range(4):
        Image.fromarray(np.roll(photo, number, 1) ^ 1).save(f"photos/burst-{number}.png")
    shutil.move("copies", "photos/sent")
    _, named, (record,) = trace("average.png", *LIST)
    assert (named, record["originals"]) == (["Ann", "Bo"], ["photos/cup.png"])


def test_a_page_that_shows_two_recipients_copies_names_each_in_its_place(trace):
    page = Image.new("RGB", (1400, 700), (240, 240, 240))
    for name, left in (("Ann", 50), ("Bo", 750)):
        page.paste(Image.open(f"copies/{name}/cup.png"), (left, 100))
    page.save("page.jpg", quality=90)
    matches = trace("page.jpg", *LIST)[2][0]["matches"]
    assert sorted((each["recipient"], round(each["outline"][0][0], -1)) for each in matches) == [
        ("Ann", 50),
        ("Bo", 750),
    ]


@pytest.mark.parametrize("change", [lambda image: image, lambda image: image.rotate(90, expand=True)])
def test_an_original_that_was_saved_again_and_renamed_needs_the_record(trace, change):
    save_again("exported.jpg", change)
    assert trace("leak.jpg", *LIST)[:2] == (1, [])
    assert trace("leak.jpg", *RECORD)[:2] == (0, ["Bo"])


def test_a_kept_copy_gives_the_serial_but_the_suspect_never_does(trace):
    save_again()
    for name in ("suspect.png", "its duplicate.png"):
        shutil.copy("copies/Bo/cup.png", f"photos/{name}")
    assert trace("photos/suspect.png", *LIST)[:2] == (1, [])
    assert trace("photos/suspect.png", *LIST, "--originals", "copies/Ann/cup.png")[:2] == (0, ["Bo"])


def test_a_copy_is_never_used_as_the_original(trace):
    shutil.copy("copies/Ann/cup.png", "photos/cup.png")
    status, named, (record,) = trace("leak.jpg", *RECORD)
    assert (status, named) == (1, []) and "is a marked copy" in record["notes"][0]


def test_a_recipient_is_not_framed_through_another_picture_of_the_recorded_name_and_size(trace, photo):
    other = np.asarray(Image.open("photos/rocket.png"))[:400, :600]
    residual = np.asarray(Image.open("copies/Ann/cup.png"), int) - photo
    Image.fromarray((other + 2 * residual).clip(0, 255).astype(np.uint8)).save("framed.png")
    Image.fromarray(other).save("photos/cup.png")
    assert trace("framed.png", *RECORD)[:2] == (1, [])


def test_pictures_that_share_a_serial_name_nobody(trace, monkeypatch):
    record = Path(RECORD[1]).read_text("utf-8")
    twin = re.sub("0x[0-9a-f]{64}", "0x" + "0f" * 32, record.splitlines()[1]).replace("cup", "twin")
    Path("more.csv").write_text(f"{record}{twin}\n", "utf-8")
    status, _, (verdict,) = trace("leak.jpg", "--manifest", "more.csv")
    assert status == 1 and "twin.png are different pictures with one serial" in verdict["notes"][0]

    monkeypatch.setattr(originals, "serial_of", lambda *_: bytes.fromhex(re.search("0x([0-9a-f]{8})", record)[1]))
    os.utime("photos/cat.png")
    status, _, (verdict,) = trace("leak.jpg", *LIST)
    assert status == 1 and "cat.png are different pictures with one serial" in verdict["notes"][0]


def test_a_page_of_a_document_is_traced(trace, hiwl):
    first, second = Image.open("photos/cat.png"), Image.open("photos/crew.png").convert("RGBA")
    first.save("book.tif", save_all=True, append_images=[second])
    assert hiwl("embed", "book.tif", "--text", "Ann", "--output", "sent.tif", "--key", "k", "--no-verify")[0] == 0
    Path("photos/crew.png").unlink()
    matches = trace("sent.tif", *LIST, "--originals", "book.tif")[2][0]["matches"]
    assert ("Ann", 2, 2) in [(each["recipient"], each["page"], each["original_page"]) for each in matches]


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.text += text


def test_the_report_gives_the_evidence_and_nothing_else_away(trace, tmp_path):
    (copy,) = Path("copies").glob("_script*/cup.png")
    shutil.copy(copy, suspect := tmp_path / "<img src=x>$sections.png")
    assert trace(str(suspect), *RECORD, "--report", "report.html")[:2] == (0, [HOSTILE])
    page = Page(Path("report.html").read_text("utf-8"))
    assert HOSTILE in page.text and suspect.name in page.text and "script" not in page.tags
    for path in (suspect, Path("photos/cup.png")):
        assert hashlib.sha256(path.read_bytes()).hexdigest() in page.text
    assert not re.search(rf"\bAnn\b|\bBo\b|5a5a5a|{tmp_path.name}", page.text)
    images = [base64.b64decode(each.removeprefix("data:image/jpeg;base64,"), validate=True) for each in page.sources]
    assert [Image.open(io.BytesIO(each)).size for each in images] == [(600, 400), (300, 200)]


def test_the_report_replaces_no_input_and_no_earlier_report_unasked(trace):
    Path("report.html").write_text("earlier")
    assert trace("leak.jpg", *LIST, "--report", "report.html")[0] == 2
    for name in ("k", "names.txt", "photos/cat.png", RECORD[1]):
        before = Path(name).read_bytes()
        assert trace("leak.jpg", *LIST, "--report", name, "--overwrite")[0] == 2
        assert Path(name).read_bytes() == before
    assert trace("leak.jpg", "--text", "Ann", "--report", "report.html", "--overwrite")[0] == 1
    assert "Nobody is named" in Path("report.html").read_text("utf-8")
