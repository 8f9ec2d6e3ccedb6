"""Where in a picture to look for a mark, in stages from the cheapest and commonest case to the rarest.

A *scene* is an image that may be one marked picture: the whole input, one picture of a page, or a photographed picture
after straightening. Scenes, their views and their lattices are made when first needed, and then serve every key.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from hiwl_jax.mark.layout import CELLS, LEAST_TILED_AREA, TILE, Layout, clip_scale, tile_period
from hiwl_jax.search import coordinates, perspective
from hiwl_jax.search.driver import Pass, Proposal, Search, distinct
from hiwl_jax.search.lattice import Lattice
from hiwl_jax.search.regions import picture_regions, varied_share
from hiwl_jax.search.scanner import Scanner

# Zooms are relative to the one that suits an uncropped picture.
_UNCROPPED, _CROPPED, _CROPPED_HARD = Pass(1, 2, 3), Pass(0.55, 2, 3), Pass(0.33, 2, 2)
_WINDOW = 6 * CELLS
_INSETS = Pass(1.55, 2, 3), Pass(1.55, 2, 3, _WINDOW), Pass(2.4, 2, 3, _WINDOW)
LARGEST_ZOOM = 2.4
_LARGEST_ENLARGEMENT = 1.35  # An inset that needs more is too small to read.
_LEAST_SCORE, _LEAST_SCORE_OF_KNOWN_SHAPE = 6.5, 3.6
_LEAST_VARIED_SHARE = 0.03
_SHARP_SCORE = 16.0
_SMALLEST_SHRINKAGE = 0.4
_STRAIGHTENED_AREA = 37 * TILE**2


def needed_scale(height: int, width: int, zoom: float = LARGEST_ZOOM) -> float:
    """The factor by which the search resizes a picture at this zoom."""
    return zoom * TILE / tile_period(height, width)


class Scene(Search):
    """The search of one scene. `to_picture` takes its pixels to those of the whole input.

    `shrinkage` is the size of its tiles, relative to those that marking gives a picture of its size.
    """

    def __init__(
        self, scanner: Scanner, image: np.ndarray, to_picture: np.ndarray, in_page: bool = False, shrinkage: float = 1
    ) -> None:
        super().__init__(scanner, image, needed_scale(image.shape[0], image.shape[1], zoom=1) / shrinkage)
        self.to_picture, self.in_page, self.shrinkage = to_picture, in_page, shrinkage

    def and_as_thumbnail(self) -> list[Scene]:
        """A small picture gets few tiles when it is marked, but a thumbnail keeps all those of its original."""
        shrinkage = math.sqrt(self.image[..., 0].size / LEAST_TILED_AREA)
        if not _SMALLEST_SHRINKAGE < shrinkage < 1:
            return [self]
        return [self, Scene(self.scanner, self.image, self.to_picture, self.in_page, shrinkage)]

    def as_marked(self, layout: Layout) -> list[Proposal]:
        """A key's lattice for a picture of this size, and its mirror image. Resizing and quarter turns keep it."""
        view = self.view(1)
        to_view, basis = np.linalg.inv(view.to_image)[:2, :2], self.shrinkage * layout.basis(*self.image.shape[:2])
        lattices = (Lattice(np.inf, to_view @ np.diag([sign, 1]) @ basis) for sign in (1, -1))
        return [Proposal(view, coordinates.whole(view.evidence), lattice) for lattice in lattices]

    def likely(self, layout: Layout, *passes: Pass) -> Iterator[Proposal]:
        """The lattices that stand out in each pass. One with the key's own angle needs less to do so."""
        basis = layout.basis(*self.image.shape[:2])
        for look in passes:
            if look.zoom <= 1 or look.zoom * self.factor <= _LARGEST_ENLARGEMENT:
                known, others = self.proposals(look, [basis, np.diag([-1, 1]) @ basis])
                yield from distinct(_above(_LEAST_SCORE_OF_KNOWN_SHAPE, known) + _above(_LEAST_SCORE, others))


def _above(score: float, proposals: list[Proposal]) -> list[Proposal]:
    return [proposal for proposal in proposals if proposal.lattice.score > score]


class Prospect(NamedTuple):
    """A scene, and the lattices that are worth aligning a key's carriers on."""

    scene: Scene
    proposals: Iterator[Proposal]


class Scenes:
    """All the scenes of one uint8 RGB picture, as one model sees them. Each public method is a stage of the search."""

    def __init__(self, scanner: Scanner, image: np.ndarray) -> None:
        self._scanner, self._image = scanner, image
        self._whole, *self._thumbnail = Scene(scanner, image, np.eye(3)).and_as_thumbnail()
        self._tilted: dict[int, list[Proposal]] = {}

    @functools.cached_property
    def _frame(self) -> Scene:
        return Scene(self._scanner, self._image, np.eye(3), shrinkage=clip_scale(*self._image.shape[:2]))

    @functools.cached_property
    def _in_page(self) -> list[Scene]:
        scenes = (
            Scene(self._scanner, self._image[top:bottom, left:right], coordinates.translation(left, top), in_page=True)
            for left, top, right, bottom in picture_regions(self._image)
        )
        # A box of solid colour, such as a chart's bar, repeats on every lattice and holds no mark.
        varied = (scene for scene in scenes if varied_share(scene.image) >= _LEAST_VARIED_SHARE)
        return [each for scene in varied for each in scene.and_as_thumbnail()]

    @functools.cached_property
    def _straightened(self) -> list[Scene]:
        return [
            Scene(self._scanner, *perspective.straightened(self._image, corners, _STRAIGHTENED_AREA))
            for corners in perspective.outlines(self._image)
        ]

    def unedited(self, layout: Layout) -> list[Prospect]:
        def proposals(scene: Scene) -> Iterator[Proposal]:  # Lazy, since the first scene usually settles it.
            yield from scene.as_marked(layout)

        return [Prospect(scene, proposals(scene)) for scene in (self._whole, *self._thumbnail)]

    def turned_or_cropped(self, layout: Layout) -> list[Prospect]:
        whole = Prospect(self._whole, self._whole.likely(layout, _UNCROPPED, _CROPPED, _CROPPED_HARD))
        return [whole, *(Prospect(scene, scene.likely(layout, _UNCROPPED)) for scene in self._thumbnail)]

    def from_a_clip(self, layout: Layout) -> list[Prospect]:
        return [Prospect(self._frame, iter(self._frame.as_marked(layout)[:1]))] if layout.format > 1 else []

    def in_a_page(self, layout: Layout) -> list[Prospect]:
        def proposals(scene: Scene) -> Iterator[Proposal]:
            yield scene.as_marked(layout)[0]
            yield from scene.likely(layout, _UNCROPPED, _CROPPED)

        return [Prospect(scene, proposals(scene)) for scene in self._in_page]

    def photographed(self, layout: Layout) -> list[Prospect]:
        return [Prospect(scene, scene.likely(layout, _UNCROPPED)) for scene in self._straightened]

    def inset(self, layout: Layout) -> list[Prospect]:
        return [Prospect(self._whole, self._whole.likely(layout, *_INSETS))]

    def tilted(self, layout: Layout) -> list[Prospect]:
        def proposals() -> Iterator[Proposal]:
            for index, tilts in enumerate(perspective.TILTS):
                if index not in self._tilted:
                    self._tilted[index] = perspective.tilted_proposals(self._whole.view(1), CELLS, tilts)
                yield from _above(_LEAST_SCORE, self._tilted[index])

        # A perspective would have smeared every lattice, including another key's.
        sharp = _above(_SHARP_SCORE, self._whole.finder(1).of_any_shape(_UNCROPPED.others))
        return [] if sharp else [Prospect(self._whole, proposals())]


Stage = Callable[[Scenes, Layout], list[Prospect]]
ALL_STAGES: tuple[Stage, ...] = (
    Scenes.unedited,
    Scenes.from_a_clip,
    Scenes.turned_or_cropped,
    Scenes.in_a_page,
    Scenes.photographed,
    Scenes.inset,
    Scenes.tilted,
)
