"""A picture that is about to be marked in format 2: its serial, where the mark lies on it, its sketch and its mask.

None of these depends on the payload, so marking for many recipients and tracing a leak share them.
"""

import functools
import hashlib
import math
from collections.abc import Sequence

import cv2
import numpy as np

from hiwl_jax.formats.picture import Frame
from hiwl_jax.mark import bond
from hiwl_jax.mark.layout import CELLS, TILE, Layout, clip_scale, tile_period
from hiwl_jax.mark.painter import Mask, Painter
from hiwl_jax.mark.payload import SERIAL_BYTES, Message
from hiwl_jax.search import coordinates
from watermark_common.keys import derive

_OVERSAMPLING = 4  # Samples a cell. Linear interpolation then costs the finest carriers little.
_ROWS_PER_UPDATE = 64
_LARGEST_REDUCED = 2.8  # Relative to the mark's scale.
_LEAST_SKETCH_LIKENESS = 0.7


def serial_of(key: bytes, frame: Frame) -> bytes:
    """A keyed hash of a picture's size and RGB pixels, which names the original whatever file it is in."""
    height, width, _ = frame.pixels.shape
    digest = hashlib.sha256(f"{width}x{height}\0".encode())
    for top in range(0, height, _ROWS_PER_UPDATE):
        digest.update(frame._replace(pixels=frame.pixels[top : top + _ROWS_PER_UPDATE]).to_rgb().data)
    return derive(key, "hiwl-2 serial", SERIAL_BYTES, digest.digest())


def _shrunk(frame: Frame, factor: float) -> Frame:
    """The frame resized by a factor of at most 1."""
    return frame if factor >= 1 else frame._replace(pixels=np.atleast_3d(coordinates.resized(frame.pixels, factor)[0]))


def on_backgrounds(frame: Frame) -> list[np.ndarray]:
    """The frame as a viewer would show it, in uint8 RGB: on white, and if that matters, also on black."""
    on_white = frame.to_rgb()
    if not frame.has_alpha or frame.pixels[..., -1].min() == np.iinfo(frame.pixels.dtype).max:
        return [on_white]
    alpha = cv2.convertScaleAbs(frame.pixels[..., -1], alpha=1 / 257 if frame.deep else 1)
    return [on_white, cv2.subtract(on_white, cv2.cvtColor(255 - alpha, cv2.COLOR_GRAY2RGB))]


class Cover:
    """A frame, with `reduced` at about a screen's size, and `small` as uint8 RGB at the mark's own scale.

    At that scale a tile is 64 pixels wide. Neither copy is ever larger than the frame.

    A clip's frames come already reduced. For them, `size` is the true height and width, the tiles are larger, and the
    mark lies `shift` pixels (x, y) from its usual place.
    """

    def __init__(
        self,
        layout: Layout,
        painter: Painter,
        frame: Frame,
        serial: bytes = b"",
        size: tuple[int, int] | None = None,
        shift: Sequence[float] | np.ndarray = (0, 0),
    ) -> None:
        self.layout, self.painter, self.frame = layout, painter, frame
        self.serial = serial = serial or serial_of(layout.key, frame)
        self._pattern: tuple[Message, np.ndarray] | None = None  # The last one drawn, for trying several strengths.
        height, width = size or frame.pixels.shape[:2]
        scale = clip_scale(*size) if size else 1
        factor = TILE / (scale * tile_period(height, width, layout.tiles))
        self.reduced = frame._replace(quantiser=None)
        while self.reduced.pixels.shape[1] > _LARGEST_REDUCED * factor * width:
            self.reduced = _shrunk(self.reduced, 0.5)
        self.small, *self._on_black = on_backgrounds(
            _shrunk(self.reduced, factor * width / self.reduced.pixels.shape[1])
        )

        to_middle = coordinates.translation((width - 1) / 2 + shift[0], (height - 1) / 2 + shift[1])
        from_centre = coordinates.translation(*-bond.centre_cell(layout.key, serial))
        # From the mark's cells to the picture's pixels, and to those of `small`.
        lattice = coordinates.homogeneous(scale * layout.basis(height, width) / CELLS)
        self.to_picture = to_middle @ lattice @ from_centre
        self.to_small = coordinates.scaling(self.small.shape[1] / width, self.small.shape[0] / height) @ self.to_picture
        cells = coordinates.bounds(coordinates.whole(self.small), np.linalg.inv(self.to_small))
        self.box = coordinates.whole_tiles(cells, bond.STEP)  # The cells that the picture reaches.
        self.sketch = bond.sketch(self.small, self.to_small, self.box)

    @functools.cached_property
    def can_bond(self) -> bool:
        """False for a picture with no structure, or one whose structure depends on the background behind it."""
        others = (bond.sketch(each, self.to_small, self.box) for each in self._on_black)
        alike = (np.sum(each * self.sketch) > _LEAST_SKETCH_LIKENESS * np.sum(each**2) for each in others)
        to_sketch = bond.to_samples(self.box) @ np.linalg.inv(self.to_small)
        corners = coordinates.outline(coordinates.whole(self.small), to_sketch)
        return bond.has_structure(self.sketch, corners) and all(alike)

    @functools.cached_property
    def hidden_values(self) -> np.ndarray:
        """The sketch value, -1 or 1, that each cell of `box` carries."""
        return bond.hidden_values(self.sketch, bond.Wiring(self.layout.key, self.serial, self.box))

    @functools.cached_property
    def mask(self) -> Mask:
        return self.painter.mask(self.small)

    def _periodic_layer(self, message: Message, emphasis: np.ndarray | None) -> np.ndarray:
        tile = math.sqrt(1 - bond.SHARE) * self.layout.tile(message, _OVERSAMPLING, 1 if emphasis is None else emphasis)
        to_tile = coordinates.scaling(_OVERSAMPLING, _OVERSAMPLING) @ np.linalg.inv(self.to_small)
        return coordinates.repeated(tile, to_tile, coordinates.whole(self.small))

    def _bond_layer(self, message: Message) -> np.ndarray:
        chips = bond.over(bond.torus_signs(self.layout.key, message), self.box) * self.hidden_values[..., None]
        cells = bond.shaped(chips.astype(np.float32), math.sqrt(bond.SHARE) * self.layout.scanner.kernels)
        to_cells = coordinates.translation(-self.box[0], -self.box[1]) @ np.linalg.inv(self.to_small)
        return coordinates.resample(cells, to_cells, coordinates.whole(self.small))

    def residual(
        self, message: Message, strength: float | np.ndarray = 1.0, emphasis: np.ndarray | None = None
    ) -> np.ndarray:
        """Eq. 7: the RGB change, in levels and at the size of `small`, that writes a message.

        `strength` is one factor, or one for each plane. `emphasis` is a factor for each carrier.
        """
        if emphasis is None and self._pattern and self._pattern[0] == message:
            pattern = self._pattern[1]
        else:
            pattern = self.painter.limited(cv2.add(self._periodic_layer(message, emphasis), self._bond_layer(message)))
            self._pattern = (message, pattern) if emphasis is None else None
        return self.painter.coloured(cv2.multiply(pattern, self.mask.at(strength)))
