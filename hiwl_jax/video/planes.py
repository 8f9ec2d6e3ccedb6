"""A frame's own planes: converting an RGB residual to them, and adding it with no detour through RGB."""

import re
from collections.abc import Sequence

import av
import cv2
import numpy as np

from hiwl_jax.formats.errors import Refusal

_PLANAR = re.compile(r"(yuv[aj]?4\d\dp|gbra?p|gray)((9|10|12|14|16)le)?")
_PACKED = re.compile(r"(rgb|bgr)24|[a0](rgb|bgr)|(rgb|bgr)[a0]")
_RED_AND_BLUE = {1: (0.2126, 0.0722), 7: (0.212, 0.087), 9: (0.2627, 0.0593), 10: (0.2627, 0.0593)}  # By H.273's code.
_BT_601 = 0.299, 0.114
_FULL_RANGE = 2
STEPS_PER_LEVEL = 8  # A residual travels as uint8 about 128, in these parts of an 8-bit level.


def planar(frame: av.VideoFrame) -> av.VideoFrame:
    """The frame with a plane for each component. Packed RGB is rearranged, which loses nothing."""
    if _PLANAR.fullmatch(name := frame.format.name):
        return frame
    if _PACKED.fullmatch(name):
        return frame.reformat(format="gbrap" if "a" in name else "gbrp")
    raise Refusal(f"Its pixels are stored as {name}, which cannot be marked. Convert it to YUV or RGB first.")


def samples(frame: av.VideoFrame) -> list[np.ndarray]:
    """A planar frame's planes, without alpha, as arrays that share its memory."""
    kind = np.dtype(np.uint8 if frame.format.components[0].bits == 8 else np.uint16)
    return [
        np.frombuffer(plane, kind).reshape(plane.height, -1)[:, : plane.width]
        for plane in frame.planes[: 1 if frame.format.name.startswith("gray") else 3]
    ]


def thumbnail(frame: av.VideoFrame, area: int) -> np.ndarray:
    """A planar frame's brightness, halved until it has at most so many pixels, as uint8."""
    grey = samples(frame)[0]
    while grey.size > area and min(grey.shape) >= 64:
        height, width = (extent // 2 for extent in grey.shape)
        grey = cv2.resize(grey[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
    return cv2.convertScaleAbs(grey, alpha=2 ** (8 - frame.format.components[0].bits))


class Planes:
    """The layout and colour space of a clip's frames."""

    def __init__(self, frame: av.VideoFrame) -> None:
        self.name, self.size = frame.format.name, (frame.width, frame.height)
        self.shapes = [each.shape for each in samples(frame)]
        self.level = 2 ** (frame.format.components[0].bits - 8)  # An 8-bit level, in these planes' own.
        red, blue = _RED_AND_BLUE.get(frame.colorspace, _BT_601)
        luma = np.array([red, 1 - red - blue, blue])
        matrix = np.array([luma, (np.eye(3)[2] - luma) / (2 - 2 * blue), (np.eye(3)[0] - luma) / (2 - 2 * red)])
        if self.name.startswith("gbr"):
            matrix = np.eye(3)[[1, 2, 0]]
        elif frame.color_range != _FULL_RANGE and not self.name.startswith(("yuvj", "gray")):
            matrix *= np.array([[219], [224], [224]]) / 255
        self._from_rgb, self._to_rgb = matrix[: len(self.shapes)], np.linalg.inv(matrix)[:, : len(self.shapes)]

    def power(self, residual: np.ndarray) -> float:
        """The mean squared change in RGB levels that adding an RGB residual makes, once the planes have rounded it."""
        own = np.atleast_3d(cv2.transform(residual[::2, ::2], self._from_rgb * self.level))
        return float(np.mean(np.square(np.rint(own) @ (self._to_rgb.T / self.level).astype(np.float32))))

    def steps(self, residual: np.ndarray) -> list[np.ndarray]:
        """A small RGB residual in levels, enlarged to each plane, in steps about 128."""
        own = cv2.transform(residual, self._from_rgb * STEPS_PER_LEVEL)
        small = cv2.split(cv2.addWeighted(own, 1, own, 0, 128, dtype=cv2.CV_8U))
        pairs = zip(small, self.shapes, strict=True)
        return [cv2.resize(each, shape[::-1], interpolation=cv2.INTER_CUBIC) for each, shape in pairs]

    def add(self, frame: av.VideoFrame, layers: Sequence[tuple[float, list[np.ndarray]]]) -> None:
        """Adds the weighted sum of two results of `steps` to a frame."""
        if (frame.format.name, (frame.width, frame.height)) != (self.name, self.size):
            raise Refusal("Its frames change in size or in pixel format, which a copy cannot keep. Split it there.")
        frame.make_writable()  # The decoder still predicts later frames from this one.
        (first_weight, first), (second_weight, second) = layers
        unit = self.level / STEPS_PER_LEVEL
        for plane, one, other in zip(samples(frame), first, second, strict=True):
            steps = cv2.addWeighted(one, first_weight, other, second_weight, 128 * (1 - first_weight - second_weight))
            if self.level == 1:
                cv2.addWeighted(plane, 1, steps, unit, -128 * unit, plane)
            else:
                cv2.addWeighted(plane, 1, steps.astype(np.uint16), unit, -128 * unit, plane)
                np.minimum(plane, 256 * self.level - 1, out=plane)
