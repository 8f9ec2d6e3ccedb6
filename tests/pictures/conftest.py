import pytest
from skimage import data

import hiwl_jax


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
