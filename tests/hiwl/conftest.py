import pytest
from PIL import Image
from skimage import data

import hiwl_jax
from hiwl_jax.cli import main


@pytest.fixture(scope="session")
def key():
    return bytes(range(32))


@pytest.fixture(scope="session")
def marker(key):
    return hiwl_jax.Watermarker(key)


@pytest.fixture(scope="session")
def photo():
    return data.coffee()


@pytest.fixture(scope="session")
def marked_photo(marker, photo):
    return marker.embed(photo, "© Zoë 2027")


@pytest.fixture
def hiwl(tmp_path, monkeypatch, capsys, photo):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(photo).save("cup.jpg", quality=90)

    def run(*arguments):
        status = main(arguments)
        printed = capsys.readouterr()
        return status, printed.out, printed.err

    return run
