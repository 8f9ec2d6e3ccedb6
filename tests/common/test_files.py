import os
import shutil
from pathlib import Path

import pytest

from watermark_common.io.files import new_folder, write_new
from watermark_common.io.protection import Inputs

STORED = Path(__file__).parents[1] / "format_1"


@pytest.mark.parametrize("encoding", ["ascii", "utf-16"])
@pytest.mark.parametrize("key", ["pictures/owner.key", "models/uchida.key"])
def test_nothing_is_written_over_a_key_whatever_its_name(key, encoding, tmp_path):
    (path := tmp_path / "capacity.json").write_text(text := (STORED / key).read_text(), encoding)
    with pytest.raises(FileExistsError, match="is a key"):
        write_new(path, b"{}", overwrite=True)
    assert path.read_text(encoding) == text


def test_nothing_is_written_over_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(FileExistsError, match="pipe"):
        write_new(pipe, b"", overwrite=True)
    assert pipe.is_fifo()


def test_an_input_is_known_by_any_of_its_names(tmp_path):
    (tmp_path / "model/0").mkdir(parents=True)
    for name in ("a", "model/0/weights", "other"):
        (tmp_path / name).touch()
    os.link(tmp_path / "a", tmp_path / "hard")
    (tmp_path / "soft").symlink_to("model")
    inputs = Inputs([tmp_path / "a", tmp_path / "model", tmp_path / "missing", None])
    for name in ("a", "hard", "model/../a", "soft/0/weights"):
        with pytest.raises(FileExistsError, match="also an input"):
            inputs.check_output(tmp_path / name)
    assert not any(tmp_path / name in inputs for name in ("other", "new", "model/new"))


def test_an_empty_folder_is_filled_where_nothing_can_be_renamed_onto_one(tmp_path, monkeypatch):
    def rename_as_windows_does(source, target):
        if Path(target).is_dir():
            raise PermissionError("Access is denied")
        shutil.copytree(source, target)

    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, rename_as_windows_does)
    (tmp_path / "out").mkdir()
    with new_folder(tmp_path / "out") as partial:
        (partial / "a").touch()
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "out", tmp_path / "out/a"]
