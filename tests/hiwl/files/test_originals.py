"""No output lands on a key, a manifest or an input, and marking in place changes only a file's content."""

import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image

import hiwl_jax
from hiwl_jax.files import in_place
from hiwl_jax.files.batches import mark_in_place
from hiwl_jax.files.jobs import Job
from hiwl_jax.files.receipts import Receipts

IN_PLACE = "embed", "cup.jpg", "--in-place", "--text"


def contents():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def payload(name):
    return hiwl_jax.Watermarker().fresh_payload(Path(name).read_bytes())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("read cup.jpg --key k --csv k", "is a key"),
        ("read cup.jpg --csv k", "is a key"),
        ("read cup.jpg --csv list.csv", "is a manifest"),
        ("read in --csv in/bare", "also an input"),
        ("read cup.jpg --csv cup.png", "named like a picture"),
        ("stress cup.png --output cup.png", "also an input"),
        ("stress cup.jpg --output key.png", "is a key"),
        ("embed cup.jpg --text x --output key.png", "is a key"),
        ("embed cup.jpg --text x --output .", "--in-place"),
        ("embed cup.jpg --text x --output link.jpg", "--in-place"),
        ("embed --manifest list.png --output .", "also an input"),
        ("embed in --text x --output in/old", "may be an original"),
    ],
)
def test_overwrite_spares_keys_manifests_and_originals(arguments, message, hiwl):
    hiwl("keygen", "k")
    Path("in/old").mkdir(parents=True)
    Path("link.jpg").symlink_to("cup.jpg")
    Image.open("cup.jpg").save("cup.png")
    for source, copy in (("k", "key.png"), ("cup.jpg", "in/bare"), ("cup.png", "in/old/bare")):
        shutil.copy(source, copy)
    for name in ("list.csv", "list.png"):
        Path(name).write_text("file,text,output\ncup.jpg,x,list.png\n")
    before = contents()
    status, _, error = hiwl(*arguments.split(), "--overwrite")
    assert (status, message in error, contents()) == (2, True, before)


def test_overwrite_replaces_an_earlier_table_and_an_earlier_copy_among_the_inputs(hiwl):
    for text in "xy":
        assert hiwl("embed", ".", "--output", "out", "--text", text, "--overwrite")[0] == 0
        assert hiwl("read", "out", "--csv", "found.csv", "--overwrite")[0] == 0
        assert f",{text}," in Path("found.csv").read_text()


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_marking_in_place_keeps_all_but_the_content(link, hiwl):
    def attributes():
        status = Path("cup.jpg").stat()
        extended = {name: os.getxattr("cup.jpg", name) for name in os.listxattr("cup.jpg")}
        return status.st_uid, status.st_gid, status.st_mode, status.st_nlink, extended, Path("link.jpg").is_symlink()

    link("cup.jpg", "link.jpg")
    Path("cup.jpg").chmod(0o775)
    os.setxattr("cup.jpg", "user.rating", b"5")
    if os.geteuid() == 0:
        os.chown("cup.jpg", 1234, 5678)
    before = attributes()
    assert hiwl("embed", "link.jpg", "cup.jpg", "--in-place", "--text", "x")[1].endswith("1 marked, 1 already done.\n")
    assert (attributes(), sorted(contents())) == (before, ["cup.jpg", "link.jpg"])
    assert payload("cup.jpg") == payload("link.jpg") == "x"


def test_a_rerun_in_place_is_done_only_if_it_asks_for_the_same(hiwl, monkeypatch, tmp_path_factory):
    assert hiwl(*IN_PLACE, "x", "--strength", "1.5")[0] == 0
    once = contents()
    assert "already done" in hiwl(*IN_PLACE, "x", "--strength", "1.5")[1]
    assert "marked at strength 1.5" in hiwl(*IN_PLACE, "x")[2]
    assert "another payload" in hiwl(*IN_PLACE, "y", "--no-verify")[2]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("another-machine")))
    assert "not on record" in hiwl(*IN_PLACE, "x")[1]
    assert contents() == once


def test_of_several_runs_at_once_one_marks_and_the_others_refuse(hiwl):
    marker, path = hiwl_jax.Watermarker(), Path("cup.jpg")
    original = path.read_bytes()
    with ThreadPoolExecutor(4) as pool:
        runs = {text: pool.submit(mark_in_place, marker, Job(path, path, text), 1, Receipts(None)) for text in "abcd"}
    (winner,) = (text for text, run in runs.items() if not run.exception())
    assert path.read_bytes() == marker.embed(original, winner)
    assert all("another payload" in str(run.exception()) for text, run in runs.items() if text != winner)


def test_a_manifest_marks_in_place_but_gives_no_file_two_payloads(hiwl):
    Path("list.csv").write_text("file,text\ncup.jpg,x\ncup.jpg,y\n")
    assert (hiwl("embed", "--manifest", "list.csv", "--in-place")[0], payload("cup.jpg")) == (2, None)
    Path("list.csv").write_text("file,text\ncup.jpg,y\n")
    assert (hiwl("embed", "--manifest", "list.csv", "--in-place")[0], payload("cup.jpg")) == (0, "y")


def test_an_edit_that_was_saved_meanwhile_is_not_lost(tmp_path):
    (path := tmp_path / "a").write_bytes(b"edited")
    with pytest.raises(ValueError, match="Another program"):
        in_place.rewrite(path, b"original", b"marked")
    assert path.read_bytes() == b"edited"


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_hard_linked_original_outlives_a_failure_in_mid_write(failure, hiwl, monkeypatch):
    def fail_once(path, data):
        monkeypatch.setattr(in_place, "_write_through", write_through)
        path.write_bytes(data[:100])
        raise failure

    os.link("cup.jpg", "link.jpg")
    before, write_through = contents(), in_place._write_through
    monkeypatch.setattr(in_place, "_write_through", fail_once)
    assert hiwl(*IN_PLACE, "x")[0] != 0
    if isinstance(failure, KeyboardInterrupt):  # It stands for a kill, since nothing cleans up after it.
        (backup,) = Path().glob(".*.original")
        assert backup.name in hiwl(*IN_PLACE, "x")[2]
        shutil.copyfile(backup, "cup.jpg")
    assert contents()["link.jpg"] == before["link.jpg"]
    assert (hiwl(*IN_PLACE, "x")[0], sorted(contents())) == (0, sorted(before))
