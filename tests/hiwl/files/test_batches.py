import csv
import errno
import io
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import hiwl_jax
from watermark_common.io import files
from watermark_common.threads import Budget, lazy_map


def tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def library(hiwl):
    """Three pictures with misleading names, a broken one, and files that are not pictures."""
    Path("in/deep").mkdir(parents=True)
    for name in ("a.jpg", "deep/no extension", "deep/é.PNG"):
        Path("in", name).write_bytes(Path("cup.jpg").read_bytes())
    for name in ("broken.jpg", "notes.txt", "._a.jpg"):
        Path("in", name).write_text("words")


def test_a_bad_file_is_reported_the_rest_go_on_and_a_second_run_finishes(hiwl, library):
    Path("in/a.jpg").chmod(0o600)
    status, printed, error = hiwl("embed", "in", "--output", "new/out", "--text", "x")
    first = tree("new/out")
    assert (status, printed.splitlines()[-1], error.count("\n")) == (2, "3 marked, 1 failed, 1 not pictures.", 1)
    assert {Image.open(Path("new/out", name)).format for name in first} == {"JPEG"}
    assert Path("new/out/a.jpg").stat().st_mode & 0o777 == 0o600

    Path("in/broken.jpg").unlink()
    Path("new/out/a.jpg").unlink()
    status, printed, _ = hiwl("embed", "in", "--output", "new/out", "--text", "x")
    assert (status, "1 marked, 2 already done" in printed, tree("new/out")) == (0, True, first)
    status, _, error = hiwl("embed", "in", "--output", "new/out", "--text", "another")
    assert (status, error.count("--overwrite"), tree("new/out")) == (2, 3, first)


def test_a_cards_raw_files_are_left_out_and_a_bad_file_is_reported_once_for_all_recipients(hiwl):
    Path("card").mkdir()
    Image.open("cup.jpg").save("card/IMG_1.NEF", "TIFF")
    Path("card/IMG_1.JPG").write_text("words")
    Path("names.txt").write_text("one\ntwo\n")
    hiwl("keygen", "card.key")
    status, printed, error = hiwl("embed", "card", "--output", "out", "--recipients", "names.txt", "--key", "card.key")
    assert (status, printed.splitlines()[-1], error.count("\n")) == (2, "2 failed, 1 left out as raw.", 1)


def test_no_output_lands_on_another_output_or_input(hiwl, library):
    Path("in/A.png").write_bytes(Path("cup.jpg").read_bytes())
    _, _, error = hiwl("embed", "in", "--output", "out", "--text", "x", "--format", "webp")
    assert (error.count("both be saved"), sorted(tree("out"))) == (2, ["deep/no extension.webp", "deep/é.webp"])
    Path("in/deep/deep").mkdir()
    Path("in/a.jpg").rename("in/deep/deep/é.PNG")
    before = Path("in/deep/é.PNG").read_bytes()
    assert "also an input" in hiwl("embed", "in/deep", "--output", "in", "--text", "x", "--overwrite")[2]
    assert Path("in/deep/é.PNG").read_bytes() == before


@pytest.mark.parametrize("nameless", [True, False])
def test_a_full_disk_leaves_no_partial_file_and_keeps_the_old_one(nameless, hiwl, monkeypatch):
    class FullDisk(io.FileIO):
        def write(self, data):
            super().write(data[:100])
            raise OSError(errno.ENOSPC, "No space left on device")

    Path("old.jpg").write_text("an earlier copy")
    before = tree(".")
    monkeypatch.setattr(files, "open", FullDisk, raising=False)
    if not nameless:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    for where in ("--output=new.jpg", "--output=old.jpg", "--in-place"):
        status, _, error = hiwl("embed", "cup.jpg", where, "--text", "x", "--overwrite")
        assert (status, error.startswith("error: cup.jpg: No space left on device: "), tree(".")) == (2, True, before)


def test_a_killed_run_leaves_whole_files_and_can_be_finished(hiwl):
    Path("in").mkdir()
    for index in range(16):
        Path(f"in/{index}.jpg").write_bytes(Path("cup.jpg").read_bytes())
    command = ["embed", "in", "--output", "out", "--text", "x"]
    with subprocess.Popen([sys.executable, "-m", "hiwl_jax.cli", *command], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGKILL)
    assert len(set(tree("out").values())) == 1
    assert (hiwl(*command)[0], len(tree("out")), len(set(tree("out").values()))) == (0, 16, 1)


def test_a_closed_pipe_is_no_error_and_stops_no_writing(hiwl, library):
    def run_unheard(*arguments):
        reader, writer = os.pipe()
        os.close(reader)
        result = subprocess.run(
            [sys.executable, "-m", "hiwl_jax.cli", *arguments], stdout=writer, stderr=subprocess.PIPE
        )
        os.close(writer)
        return result.returncode, result.stderr

    assert (run_unheard("embed", "in/deep", "--output", "out", "--text", "x"), len(tree("out"))) == ((0, b""), 2)
    assert run_unheard("read", "out") == (128 + signal.SIGPIPE, b"")


def test_a_truncated_compile_cache_is_mended_in_silence(tmp_path):
    code = "from watermark_common.cli import process; process.cache_compilations(); import jax; jax.jit(abs)(-1.0)"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    environment["XDG_CACHE_HOME"] = str(tmp_path)
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    (entry,) = tmp_path.glob("hiwl-jax/jit_abs-*")
    os.truncate(entry, 100)
    assert subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, check=True).stderr == b""
    assert entry.stat().st_size > 100


def test_help_needs_no_jax():
    code = "import sys, hiwl_jax.cli, capacity_jax.cli; sys.exit('jax' in sys.modules or 'numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    "manifest",
    [
        "file,text,id,output\ncup.jpg,Zoë,,for/zoe\ncup.jpg,,00ff,for/bo.png\n",
        "\ufeffRecipients;;;;\r\n\r\nID;Output; File ;Note;Text\r\n"
        '0x00FF;for\\bo.png;cup.jpg;;\r\n;;;;\r\n;for/zoe;cup.jpg;a,b;"Zoë"',
    ],
)
def test_a_manifest_gives_each_recipient_a_copy_of_their_own(manifest, hiwl):
    Path("list.csv").write_bytes(manifest.encode())
    assert hiwl("embed", "--manifest", "list.csv", "--output", "out")[0] == 0
    read = {name: hiwl_jax.Watermarker().read(data).payload for name, data in tree("out").items()}
    assert read == {"for/zoe.jpg": "Zoë", "for/bo.png": b"\0\xff"}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a.jpg,,1.23E+15,", "line 3: The ID '1.23E+15'"),
        ("a.jpg,,,", "line 3: Expected a payload"),
        ("gone.jpg,x,,", "line 3: 'gone.jpg' names 0"),
        ("a.jpg,x,,../a.jpg", "outside --output"),
        (r"a.jpg,x,,C:\out\a.jpg", "outside --output"),
        ("a.jpg,Smith, Jo,,x", "more cells than the header"),
    ],
)
def test_a_bad_row_stops_the_run_before_it_starts(row, message, hiwl, library):
    Path("list.csv").write_text(f"file,text,id,output\ndeep/e\u0301.png,ok,,\n{row}\n", "utf-8")
    status, _, error = hiwl("embed", "in", "--manifest", "list.csv", "--output", "out")
    assert (status, error.count("\n"), message in error, Path("out").exists()) == (2, 1, True, False)


@pytest.mark.parametrize("inputs", [("in",), ()])
@pytest.mark.parametrize(
    "cell",
    [
        r"C:\Users\Zoë\in\deep\é.PNG",
        r'"""D:\in\deep\é.PNG"""',
        r"\\server\share\in\deep\é.PNG",
        r".\in\deep\é.PNG",
        "{here}/in/deep/é.PNG",
    ],
)
def test_a_manifest_may_name_files_as_windows_does(cell, inputs, hiwl):
    Path("in/deep").mkdir(parents=True)
    Path("cup.jpg").rename("in/deep/é.PNG")
    Path("list.csv").write_text(f"file,text,output\n{cell.format(here=Path.cwd())},x,for\\bo\n", "utf-8")
    status, _, error = hiwl("embed", *inputs, "--manifest", "list.csv", "--output", "out", "--no-verify")
    assert (status, error, list(tree("out"))) == (0, "", ["for/bo.PNG"])


def test_two_files_on_another_machine_are_never_taken_for_one_here(hiwl):
    Path("list.csv").write_text("file,text,output\nC:\\2026\\cup.jpg,x,a\nC:\\2027\\cup.jpg,y,b\n")
    status, _, error = hiwl("embed", "--manifest", "list.csv", "--output", "out")
    assert (status, "line 3" in error, "would both be cup.jpg" in error) == (2, True, True)


def test_a_picture_that_the_manifest_lacks_is_reported(hiwl, library):
    Path("list.csv").write_text("file,text\na.jpg,x\n")
    status, _, error = hiwl("embed", "in", "--manifest", "list.csv", "--output", "out")
    assert (status, error.count("no row in"), list(tree("out"))) == (2, 3, ["a.jpg"])


def test_payloads_stay_text_in_a_spreadsheet(hiwl):
    cells = {
        "=1+1": "'=1+1",
        "\t@x": r"\t@x",
        "007": "'007",
        "1001": "1001",
        'a,"é"\n': r'a,"é"\n',
        b"\x1e\x10": "0x1e10",
    }
    Path("found").mkdir()
    for index, payload in enumerate(cells):
        Path(f"found/{index}.jpg").write_bytes(hiwl_jax.Watermarker().embed(Path("cup.jpg").read_bytes(), payload))
    assert hiwl("read", "found", "--csv", "table.csv")[0] == 0
    with Path("table.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["text"] or row["id"] for row in csv.DictReader(file)] == list(cells.values())
    assert hiwl("read", "found", "--csv", "table.csv")[0] == 2


def test_large_jobs_take_turns_within_the_budget():
    budget, lock, taken, peaks = Budget(10), threading.Lock(), [], []

    def work(need):
        with budget.reserve(need):
            with lock:
                taken.append(need)
                peaks.append(sum(taken) if len(taken) > 1 else 0)
            time.sleep(0.002)
            taken.remove(need)
        return need

    needs = [3, 4, 25, 6, 1] * 8
    assert [future.result() for future in lazy_map(work, needs, 8)] == needs
    assert 0 < max(peaks) <= 10


def test_a_residual_is_added_to_files_exactly(model, bits, photo_folder, marked, tmp_path):
    sources = sorted(photo_folder.iterdir())
    hiwl_jax.add_residual_to_files(sources, targets := [tmp_path / path.name for path in sources], model.residual(bits))
    assert (np.stack([Image.open(path) for path in targets]) == marked).all()


def test_a_residual_is_never_added_over_a_source(model, bits, crops, tmp_path):
    Image.fromarray(crops[0]).save(source := tmp_path / "a.png")
    with pytest.raises(FileExistsError, match="also an input"):
        hiwl_jax.add_residual_to_files([source], [source], model.residual(bits), overwrite=True)


@pytest.mark.parametrize("options", [{}, {"comment": "kept"}, {"subsampling": 0}])
def test_a_residual_is_added_to_a_jpeg_as_pillow_would(options, model, bits, crops, tmp_path):
    source, target, expected = (tmp_path / f"{name}.jpg" for name in "abc")
    Image.fromarray(crops[0]).save(source, quality=88, **options)
    hiwl_jax.add_residual_to_files([source], [target], residual := model.residual(bits))
    (pixels,) = hiwl_jax.add_residual(np.asarray(Image.open(source))[None], residual)
    Image.fromarray(pixels).save(expected, quality=88, **options)
    assert target.read_bytes() == expected.read_bytes()
