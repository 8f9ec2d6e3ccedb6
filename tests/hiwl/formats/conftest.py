import functools

import pytest
from PIL import Image


@pytest.fixture(scope="session")
def image(photo):
    return Image.fromarray(photo[40:360, 100:500])


@pytest.fixture(scope="session")
def small(photo):
    return Image.fromarray(photo[100:260, 200:392])


@pytest.fixture(scope="session")
def copy(marker):
    """Marks a file without reading it back, for tests of all else that it holds."""
    return functools.partial(marker.embed_file, payload="x", verify=False)
