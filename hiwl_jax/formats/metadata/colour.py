"""Colour spaces that a file states without an ICC profile, and equal profiles for formats that need one."""

import struct
from typing import Any, NamedTuple

import numpy as np

_D65 = 0.3127, 0.3290
_SRGB = (*_D65, 0.64, 0.33, 0.30, 0.60, 0.15, 0.06)
_NTSC = (*_D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07)
_CINEMA_PRIMARIES = 0.68, 0.32, 0.265, 0.69, 0.15, 0.06
UNSPECIFIED = 2
# By their numbers in ITU-T H.273: x and y of white, red, green and blue.
_CHROMATICITIES = {
    1: _SRGB,
    UNSPECIFIED: _SRGB,
    4: (0.310, 0.316, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08),
    5: (*_D65, 0.64, 0.33, 0.29, 0.60, 0.15, 0.06),
    6: _NTSC,
    7: _NTSC,
    9: (*_D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, *_CINEMA_PRIMARIES),
    12: (*_D65, *_CINEMA_PRIMARIES),
}
# None is sRGB's curve. Viewers show stills that name a television's curve with that one too.
_GAMMAS = {1: None, UNSPECIFIED: None, 4: 2.2, 5: 2.8, 6: None, 8: 1.0, 13: None, 14: None, 15: None}
_CREATION_DATE = slice(24, 36)


class CodePoints(NamedTuple):
    """A colour space by its numbers in ITU-T H.273, as in PNG's cICP chunk and the nclx box of AVIF and HEIC."""

    primaries: int
    transfer: int

    def calibration(self) -> Calibration | None:
        """The same space in plain numbers. None if a profile cannot say it, as with HDR."""
        if self.primaries in _CHROMATICITIES and self.transfer in _GAMMAS:
            return Calibration(_CHROMATICITIES[self.primaries], _GAMMAS[self.transfer])
        return None


class Calibration(NamedTuple):
    """A colour space as x and y of white, red, green and blue, and the power that decodes a sample to light."""

    chromaticities: tuple[float, ...] = _SRGB
    gamma: float | None = None

    @property
    def is_srgb(self) -> bool:
        """Whether it is what a file that says nothing is taken for. PNG writes sRGB's curve as a gamma of 2.2."""
        return np.allclose(self.chromaticities, _SRGB, atol=0.002) and abs((self.gamma or 2.2) - 2.2) < 0.01

    def icc_profile(self, grey: bool) -> bytes:
        import imagecodecs

        white, *primaries = ((x, y, 1.0) for x, y in np.reshape(self.chromaticities, (4, 2)))
        levels = np.linspace(0, 1, 1024)
        light = np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)
        curve = {"gamma": self.gamma} if self.gamma else {"transferfunction": np.rint(65535 * light).astype(np.uint16)}
        colours: dict[str, Any] = {} if grey else {"primaries": sum(primaries, ())}
        profile = bytearray(imagecodecs.cms_profile("gray" if grey else "rgb", whitepoint=white, **colours, **curve))
        profile[_CREATION_DATE] = struct.pack(">6H", 2000, 1, 1, 0, 0, 0)  # The same job must give the same bytes.
        return bytes(profile)
