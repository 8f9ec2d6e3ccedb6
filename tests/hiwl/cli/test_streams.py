"""`-` for standard input and output, and `embed --json`."""

import io
import json
import sys
from pathlib import Path

import pytest
from PIL import Image

from hiwl_jax.cli import main

QUICK = "--text", "x", "--no-verify"


@pytest.fixture
def piped(tmp_path, monkeypatch, capsysbinary, photo):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(photo[:300, 100:500]).save("cup.jpg", quality=90)

    def run(*arguments, given=None):
        given = Path("cup.jpg").read_bytes() if given is None else given
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(given)))
        status = main(arguments)
        printed = capsysbinary.readouterr()
        return status, printed.out, printed.err.decode()

    return run


def test_a_pipe_gives_the_same_copy_as_files_do(piped):
    piped("embed", "cup.jpg", "--output", "file.jpg", *QUICK)
    status, marked, report = piped("embed", "-", "--output", "-", *QUICK, "--json")
    assert (status, marked) == (0, Path("file.jpg").read_bytes())
    assert piped("embed", "cup.jpg", "--output", "-", *QUICK)[1] == marked
    reading = json.loads(piped("read", "-", "--json", given=marked)[1])
    assert (reading["path"], reading["text"], [reading["serial"]]) == ("-", "x", json.loads(report)["serials"])


def test_standard_input_goes_to_a_file_of_any_format_and_replaces_nothing(piped):
    assert piped("embed", "-", "--output", "new.png", *QUICK)[0] == 0
    assert Image.open("new.png").format == "PNG"
    assert b"already done" in piped("embed", "-", "--output", "new.png", *QUICK)[1]
    assert "--overwrite" in piped("embed", "-", "--output", "cup.jpg", *QUICK)[2]


def test_a_file_may_be_named_like_the_stream(piped):
    Path("-").write_bytes(Path("cup.jpg").read_bytes())
    assert piped("embed", "./-", "--output", "-", *QUICK, given=b"")[0] == 0


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("embed - --output - --text x", "Not a picture"),
        ("embed - cup.jpg --output - --text x", "no other input"),
        ("embed . --output - --text x", "is a folder"),
        ("embed - --output folder --text x", "name a picture's file"),
        ("embed - --in-place --text x", "an --output"),
        ("embed cup.jpg --output - --recipients names.txt", "a --text or an --id"),
        ("read -", "Not a picture"),
    ],
)
def test_a_failure_writes_nothing_to_standard_output(piped, command, message):
    status, printed, error = piped(*command.split(), given=b"<html>")
    assert (status, printed, error.count("\n")) == (2, b"", 1)
    assert message in error


def test_a_terminal_gets_no_picture(piped, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert piped("embed", "cup.jpg", "--output", "-", *QUICK)[:2] == (2, b"")


def test_json_has_a_line_for_each_file_and_nothing_else(piped):
    Path("bad.png").write_bytes(b"no")
    status, printed, _ = piped("embed", ".", "--output", "out", "--id", "00ff", "--no-verify", "--json")
    bad, good = map(json.loads, printed.splitlines())
    assert (status, bad["status"], "Not a picture" in bad["error"]) == (2, "failed", True)
    assert good.items() >= {"output": "out/cup.jpg", "status": "marked", "id": "00ff", "public": True}.items()


def test_converting_a_picture_that_was_marked_in_place_does_not_mark_it_again(piped):
    assert piped("embed", "cup.jpg", "--in-place", "--text", "x")[0] == 0
    marked = Path("cup.jpg").read_bytes()
    for text in ("x", "y"):
        status, _, error = piped("embed", "cup.jpg", "--output", "out", "--format", "png", "--text", text)
        assert status == 2 and "already carries the mark 'x'" in error
    assert Path("cup.jpg").read_bytes() == marked and not Path("out/cup.png").exists()
