import gc
import threading
import tracemalloc

import numpy as np
import pytest

from hiwl_jax import formats
from hiwl_jax.files import opening
from watermark_common.threads import Budget

from .builders import saved_tiff


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_marking_a_deep_tiff_stays_within_the_room_that_it_asks_for(compression, marker, image):
    pixels = np.asarray(image.resize((2000, 1600))) * np.uint16(257)
    data = saved_tiff(pixels, compression=compression)
    marker.embed(data, "x")  # Compiles, and fills caches.
    gc.disable()  # A collection may be long in coming, so nothing large may wait for one.
    tracemalloc.start()
    try:
        marker.embed(data, "x")
        left, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert 2 * pixels.nbytes < peak < formats.memory_needed(data) - len(data)
    assert left < pixels.nbytes


def test_a_file_is_not_even_read_while_there_is_no_room(tmp_path, monkeypatch, small):
    (path := tmp_path / "deep.tif").write_bytes(saved_tiff(np.asarray(small) * np.uint16(257)))
    monkeypatch.setattr(opening, "_MEMORY", Budget(formats.memory_needed(path.read_bytes())))
    found = []

    def open_again():
        with opening.opened(path) as data:
            found.append(data)

    with opening.opened(path):
        (thread := threading.Thread(target=open_again)).start()
        thread.join(0.2)
        with opening.opened(path) as again:  # This thread has its room, and must not wait for itself.
            assert again == path.read_bytes()
        path.write_bytes(later := saved_tiff(np.asarray(small)))
    thread.join()
    assert found == [later]
