"""Makes picture files for the tests, with other libraries than the product's own code."""

import io
import struct
import zlib

import numpy as np
import pillow_heif
import tifffile
from PIL import Image, ImageCms

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
VIDEO = b"\0\0\0\x10ftypmp42\0\0\0\0" + b"\0\0\0\x48mdat" + bytes(range(64))


def saved(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def saved_heic(image, mode=None, **options):
    options |= {"quality": 70, "enc_params": {"preset": "ultrafast"}}
    pillow_heif.encode(mode or image.mode, image.size, image.tobytes(), file := io.BytesIO(), **options)
    return file.getvalue()


def saved_tiff(pixels, **options):
    tifffile.imwrite(file := io.BytesIO(), pixels, metadata=None, **options)
    return file.getvalue()


def opened(data):
    return Image.open(io.BytesIO(data))


def segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


def chunk(kind, body):
    return len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)


def png_with(image, *chunks):
    data = saved(image, "PNG", compress_level=1)
    return data[:33] + b"".join(chunks) + data[33:]


def box(kind, body):
    return (8 + len(body)).to_bytes(4) + kind + body


def claiming(data, at, layout, *numbers):
    return data[:at] + struct.pack(layout, *numbers) + data[at + struct.calcsize(layout) :]


def xmp(attributes="", elements=""):
    prefixes = "dc", "dcterms", "GCamera", "Container", "Item", "xmpNote", "hdrgm", "other"
    namespaces = " ".join(f'xmlns:{prefix}="urn:{prefix}"' for prefix in prefixes)
    return (
        f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" '
        f'{namespaces}><rdf:Description rdf:about="" {attributes}>{elements}</rdf:Description></rdf:RDF></x:xmpmeta>'
    ).encode()


def clear(image):
    """The image with an alpha channel that has clear, partly clear and opaque parts."""
    alpha = np.full(image.size[::-1], 255, np.uint8)
    alpha[:40] = np.linspace(0, 255, image.width)
    alpha[:, :30] = 0
    return Image.merge(image.mode + "A", [*image.split(), Image.fromarray(alpha)])


def animated(image, format, **options):
    frames = [image.copy() for _ in range(3)]
    for index, frame in enumerate(frames):
        frame.paste("red", (40 * index + 50, 60, 40 * index + 90, 100))
    options = {"duration": [40, 120, 70], "loop": 3} | options
    return saved(frames[0], format, save_all=True, append_images=frames[1:], **options)
