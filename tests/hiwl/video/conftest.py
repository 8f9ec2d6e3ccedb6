import io

import av
import numpy as np
import pytest
from skimage import data


def _encoded(frames, container="mp4", codec="libx264", crf=18, sound=False):
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        output.metadata["title"] = "A cup"
        stream = output.add_stream(codec, 12, {"crf": str(crf)} if codec == "libx264" else {})
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        audio = output.add_stream("aac", 8000, layout="mono") if sound else None
        for frame in [*(av.VideoFrame.from_ndarray(np.ascontiguousarray(each)) for each in frames), None]:
            output.mux(stream.encode(frame))
        if audio:
            tone = av.AudioFrame.from_ndarray(np.sin(np.arange(16000, dtype=np.float32))[None], "fltp", "mono")
            tone.sample_rate = 8000
            output.mux([*audio.encode(tone), *audio.encode(None)])
    return file.getvalue()


def _decoded(clip):
    with av.open(io.BytesIO(clip)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


@pytest.fixture(scope="session")
def encoded():
    return _encoded


@pytest.fixture(scope="session")
def decoded():
    return _decoded


@pytest.fixture(scope="session")
def pan():
    """Two seconds in which the camera moves across a photo."""
    return [data.coffee()[20:380, 2 * step : 2 * step + 512] for step in range(24)]


@pytest.fixture(scope="session")
def clip(pan):
    return _encoded(pan, sound=True)


@pytest.fixture(scope="session")
def marked_clip(marker, clip):
    return marker.embed(clip, "studio b")
