import json
import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms

import hiwl_jax


def test_a_folder_is_marked_and_read_with_several_keys(hiwl, photo):
    Path("in/夏").mkdir(parents=True)
    Image.fromarray(photo).save("in/夏/a b.PNG")
    Path("cup.jpg").rename("in/cup.jpg")
    assert hiwl("keygen", "mine.key")[0] == hiwl("keygen", "other.key")[0] == 0
    for _ in range(2):  # The second run must not mark the first one's output.
        assert hiwl("embed", "in", "--output", "in/out", "--text", "Zoë", "--key", "mine.key", "--overwrite")[0] == 0
    status, printed, _ = hiwl("read", "in/out", "--key", "other.key", "--key", "mine.key", "--json")
    lines = [json.loads(line) for line in printed.splitlines()]
    assert status == 0
    assert [Path(line["path"]) for line in lines] == [Path("in/out/cup.jpg"), Path("in/out/夏/a b.PNG")]
    assert {(line["found"], line["text"], line["key"], line["public"]) for line in lines} == {
        (True, "Zoë", "mine.key", False)
    }
    assert hiwl("read", "in/out/cup.jpg", "in/cup.jpg", "--key", "mine.key")[0] == 1
    assert hiwl("read", "in/out/cup.jpg", "missing.jpg", "--key", "mine.key")[0] == 2


@pytest.mark.parametrize("identifier", ["0f8fad5b-d9cb-469f-a165-70867728950e", "00ff", "ab" * 16])
def test_an_id_comes_back_as_typed_and_a_public_mark_says_so(hiwl, identifier):
    hiwl("embed", "cup.jpg", "--output", "out.webp", "--id", identifier)
    assert json.loads(hiwl("read", "out.webp", "--json")[1])["id"] == identifier
    assert "public" in hiwl("read", "out.webp")[1]


def test_a_tilde_that_the_shell_left_means_home_and_one_in_a_name_does_not(hiwl, monkeypatch):
    monkeypatch.setenv("HOME", str(Path("home").resolve()))
    Path("cup.jpg").rename("~cup.jpg")
    assert hiwl("embed", "~cup.jpg", "--output=~/marked", "--text", "x")[0] == 0
    assert (Path("home/marked/~cup.jpg").exists(), Path("~").exists()) == (True, False)


@pytest.mark.parametrize("folder", ["example.com/", "marked.v2", "odd.png/"])
def test_a_folder_may_have_a_dot_in_its_name(hiwl, folder):
    assert hiwl("embed", "cup.jpg", "--output", folder, "--text", "x", "--no-verify")[0] == 0
    assert Path(folder, "cup.jpg").is_file()


def test_a_crash_is_never_taken_for_an_unmarked_picture(hiwl, monkeypatch):
    monkeypatch.setattr(hiwl_jax.Watermarker, "read_all", lambda *_, **__: 1 / 0)
    assert hiwl("read", "cup.jpg") == (2, "", "error: ZeroDivisionError: division by zero\n")


def test_a_strangers_payload_is_inert_in_a_terminal(hiwl):
    hiwl("embed", "cup.jpg", "--output", "out.png", "--text", "\x1b[2J\n\u202e")
    assert r'"\x1b[2J\n\u202e"' in hiwl("read", "out.png")[1]


def test_a_jpeg_keeps_its_tables_profile_and_exif(hiwl, photo):
    exif, profile = Image.Exif(), ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    exif[0x0112], exif[0x013B] = 6, "An artist"
    Image.fromarray(photo).save("in.jpg", quality=83, subsampling=0, exif=exif, icc_profile=profile)
    hiwl("embed", "in.jpg", "--output", "out.jpg", "--text", "x")
    with Image.open("in.jpg") as before, Image.open("out.jpg") as after:
        assert (after.quantization, after.layer, after.size) == (before.quantization, before.layer, before.size)
        assert (after.info["icc_profile"], dict(after.getexif())) == (profile, dict(exif))


def test_verification_raises_the_strength_or_leaves_no_file(hiwl, photo):
    Image.fromarray(photo).save("coarse.jpg", quality=35)
    status, printed, _ = hiwl("embed", "coarse.jpg", "--output", "raised.jpg", "--text", "x", "--strength", "0.4")
    assert (status, "strength raised" in printed, hiwl("read", "raised.jpg")[0]) == (0, True, 0)
    status, _, error = hiwl("embed", "coarse.jpg", "--output", "none/x.jpg", "--text", "x", "--strength", "0.01")
    assert (status, "did not read back" in error, Path("none").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("embed cup.jpg --output cup.jpg --text x --overwrite", "--in-place"),
        ("embed cup.jpg --output clear.png --text x", "--overwrite"),
        ("read cup.jpg --csv -", "standard input and output"),
        ("embed cup.jpg --output o.jxl --text x", "Cannot write .jxl"),
        ("embed sub --output o.jxl --text x", "Cannot write .jxl"),
        ("embed cup.jpg --output o.jgp --text x", "write o.jgp/"),
        ("embed cup.jpg --output= --text x", "empty path"),
        ("embed cup.jpg --in-place --format png --text x", "To convert, use --output"),
        ("embed cup.jpg --output o --text seventeen-letters", "17 bytes"),
        ("embed cup.jpg --output o --id xyz", "neither a UUID"),
        ("embed cup.jpg --output o", "--text"),
        ("embed cup.jpg --output o --text x --key cup.jpg", "not a key file"),
        ("embed cup.jpg --output o --text x --strength -1", "strength"),
        ("embed cup.jpg --output o --text x --model nowhere", "nowhere"),
        ("embed cup.jpg clear.png --output o.png --text x", "name a folder"),
        ("embed cup.jpg --output o.gif --text x", "Cannot write"),
        ("embed clear.png --output o.jpg --text x", "transparency"),
        ("embed deep.png --output o.jpg --text x", "16-bit"),
        ("embed moving.gif --output o.jpg --text x", "lose its frames"),
        ("embed cut.jpg --output o --text x", "truncated"),
        ("read sub/cup.jpg", "Not a picture"),
        (f"read cup.jpg --key watermark-key-1:{'ab' * 32}", "Got a key itself; expected the name of its file.\n"),
        ("embed --output o --text x", "Name a picture"),
        ("keygen cup.jpg", "exists"),
        ("embed cup.jpg --output gs://bucket/marked --text x", "expected a path on this machine"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(hiwl, photo, arguments, message):
    Path("sub").mkdir()
    Path("sub/cup.jpg").write_text("words")
    Path("cut.jpg").write_bytes(Path("cup.jpg").read_bytes()[:9000])
    Image.new("RGBA", (200, 200)).save("clear.png")
    Image.new("L", (200, 200)).save("moving.gif", append_images=[Image.new("L", (200, 200), 99)])
    cv2.imwrite("deep.png", photo[:200, :200].astype(np.uint16) * 257)
    before = {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
    status, _, error = hiwl(*arguments.split())
    assert (status, len(error.splitlines())) == (2, 1)
    assert message in error
    assert {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")} == before


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_key_file_is_private_and_survives_a_text_editor(hiwl, encoding):
    hiwl("keygen", "a.key")
    assert os.name != "posix" or Path("a.key").stat().st_mode & 0o777 == 0o600
    Path("b.key").write_text(f"  {Path('a.key').read_text().upper()}\r\n", encoding)
    assert hiwl_jax.load_key("b.key") == hiwl_jax.load_key("a.key")


def test_stress_runs_as_a_process_and_draws_its_sheet(hiwl):
    result = subprocess.run([sys.executable, "-m", "hiwl_jax.cli", "stress", "cup.jpg"], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.count(" dB") >= 14
    assert Image.open("cup-stress.png").width > 1000
