"""Lists of recipients, their folders, and the record of their copies."""

import csv
import hashlib
import ntpath
import uuid
from pathlib import Path, PureWindowsPath

import pytest

from hiwl_jax.files.jobs import comparable
from hiwl_jax.files.recipients import folder_names, payload_of, read_recipients
from hiwl_jax.files.record import read_record

NAMES = ["Zoë Lind", "Agency, North"]
RECORD = Path("copies/hiwl-record.csv")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "Zoë Lind\nAgency, North"),
        ("a.txt", "\ufeff# Spring\r\n\r\n Zoe\u0308\u00a0 Lind \r\n\u202aAgency, North\u202c\r\nZoë Lind\r\n"),
        ("a.txt", "Recipients:\n1. Zoë Lind\n2. Agency, North\n"),
        ("a.txt", "```text\nZoë Lind\n----\nAgency, North\n```\n"),
        ("a.csv", 'Name\nZoë Lind\n"Agency, North"\n'),
        ("a.csv", 'Zoë Lind,,\n"Agency, North",,\n,,\n'),
        ("a.csv", "Spring list;;\n;;\nCity;NAME;E-mail\nOslo;Zoë Lind;z@example.org\nRome;Agency, North;\n"),
        ("a.csv", 'First Name,Last Name,Email\nZoë,Lind,z@example.org\n,"Agency, North",n@example.org\n'),
        ("a.csv", 'Client,Email\nZoë Lind,z@example.org\n"Agency, North",n@example.org\n'),
        ("a.txt", "Clients\nZoë Lind\nAgency, North\n"),
        ("a.tsv", "Name\tFirst name\nLind\tZoë\nAgency, North\t\n"),
        ("a.tsv", "Name\tSurname\nZoë\tLind\nAgency, North\t\n"),
    ],
)
def test_a_list_is_read_as_it_was_typed_or_exported(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_recipients(tmp_path / name) == NAMES


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", b"\n \n", "names 0 recipients"),
        ("a.txt", "Zoë\n".encode("cp1252"), "UTF-8"),
        ("a.txt", "Ann\nBo".encode("utf-16-le"), "control character"),
        ("a.txt", b"Ann, Bo, Cy", "one name a line"),
        ("a.csv", b"Kunde;Ort\nAnn;Oslo\n", 'called "name"'),
        ("a.csv", b"name,email\nAnn,a@example.org\nAnn,b@example.org\n", "lines 2 and 3"),
        ("a.txt", b"watermark-key-1:" + b"ab" * 32, "is a key"),
    ],
)
def test_a_list_that_could_be_misread_is_refused(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        read_recipients(tmp_path / name)


def test_a_long_name_becomes_the_documented_uuid_and_is_not_cut():
    name, namespace = "Northern Picture Agency", bytes.fromhex("6f1c0b528d0e4c579a432be7d5a1c9f4")
    assert payload_of(name) == uuid.UUID(bytes=hashlib.sha1(namespace + name.encode()).digest()[:16], version=5)
    assert payload_of(name) != payload_of(f"{name} 2")
    assert payload_of("ë" * 8) == "ë" * 8


def test_folders_are_safe_and_distinct_on_every_system():
    names = ["Ann", "ann", "a/b", "a\\b", "a_b", "..", ".", ".git", "-rf", "CON", "nul.txt", "COM¹", "Bo.", "Bo", "C:"]
    names += ["$(x)", "é" * 200, "é" * 201, "山田", "hiwl-record.csv"]
    folders = folder_names(names)
    assert len({comparable(Path(each)) for each in [*folders, "hiwl-record.csv"]}) == len(names) + 1
    for folder in folders:
        assert PureWindowsPath(folder).parts == (folder,) and not ntpath.isreserved(folder)
        assert folder[0] not in ".-" and folder[-1] not in ". " and len(folder.encode()) < 100
    assert {"Bo", "a_b", "山田"} < set(folders)


@pytest.fixture
def embed(hiwl):
    hiwl("keygen", "k")

    def run(*names, options=("--key", "k", "--output", "copies")):
        Path("names.txt").write_text("\n".join(names), "utf-8")
        return hiwl("embed", "cup.jpg", "--recipients", "names.txt", "--no-verify", *options)

    return run


def test_the_record_is_safe_in_a_spreadsheet_and_only_grows(embed, hiwl):
    assert embed("=1+1", "007")[0] == 0
    with RECORD.open(encoding="utf-8-sig") as file:
        table = list(csv.reader(file))
    assert [row[0] for row in table[1:]] == ["'=1+1", "'007"]
    assert Path("k").read_text()[16:-1] not in RECORD.read_text("utf-8")

    # A spreadsheet saves it with semicolons, a column of notes, and no last line end.
    RECORD.write_text("\n".join(";".join([note, *row]) for note, row in zip(["note", "paid", ""], table, strict=True)))
    status, printed, _ = embed("007", "Northern Picture Agency")
    assert status == 0 and "already done" in printed and "paid" in RECORD.read_text()
    rows = list(read_record(RECORD))
    assert [row.recipient for row in rows] == ["=1+1", "007", "Northern Picture Agency"]
    assert {(row.original, row.size) for row in rows} == {("cup.jpg", "600x400")}
    for row in rows:
        printed = hiwl("read", str(RECORD.parent / row.copy), "--key", "k", "--json")[1]
        assert f'"{row.payload}"' in printed and row.serials[0].hex() in printed
    assert "never replaced" in hiwl("read", "cup.jpg", "--csv", str(RECORD), "--overwrite")[2]


def test_nothing_is_written_without_a_key_or_a_folder_or_beside_a_strange_record(embed):
    assert "needs a --key" in embed("Ann", options=("--output", "copies"))[2]
    assert "with a folder" in embed("Ann", options=("--key", "k", "--in-place"))[2]
    assert "with a folder" in embed("Ann", options=("--key", "k", "--output", "copies/a.jpg"))[2]
    RECORD.parent.mkdir()
    RECORD.write_text("my notes")
    assert "not a record" in embed("Ann")[2]
    assert list(RECORD.parent.iterdir()) == [RECORD] and RECORD.read_text() == "my notes"
