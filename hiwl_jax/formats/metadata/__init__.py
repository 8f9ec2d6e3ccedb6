"""The kinds of metadata that several picture formats share: EXIF, XMP, Photoshop's resources and colour spaces."""

from hiwl_jax.formats.metadata import exif, xmp
from hiwl_jax.formats.picture import Picture


def take_blocks(picture: Picture, icc_profile: bytes | None, exif_block: bytes | None, packet: bytes | None) -> None:
    """Records a file's ICC profile, EXIF and XMP in the picture, cleaned, where it has them."""
    if icc_profile:
        picture.metadata["icc_profile"] = icc_profile
    if exif_block:
        picture.metadata["exif"] = exif.clean(exif_block, picture)
    if packet:
        picture.metadata["xmp"] = xmp.clean(packet, picture)
