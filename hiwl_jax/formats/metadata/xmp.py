"""XMP: metadata as an XML packet.

It is edited as text, so that a packet that is not well formed passes through. What is removed becomes spaces, since
some containers need the length to stay.
"""

import re
from collections.abc import Callable
from html import escape

from hiwl_jax.formats.errors import Refusal
from hiwl_jax.formats.picture import PREVIEW_REMOVED, SIGNATURE_REMOVED, Picture


def _property(names: bytes) -> re.Pattern[bytes]:
    """Matches the properties of these names, written as elements or as attributes."""
    element = rb"<(%s)(?=[\s/>])(?:[^<>]*/>|.*?(?:</\1\s*>|\Z))" % names
    return re.compile(element + rb"""|\s(?:%s)\s*=\s*(["']).*?(?:\2|\Z)""" % names, re.DOTALL)


_PREVIEWS = _property(rb"\w{1,20}:Thumbnails|GImage:Data")
_PROVENANCE = _property(rb"dcterms:provenance")
_MANIFEST_LINK = re.compile(rb"jumbf|c2pa|/manifests?\b", re.IGNORECASE)
_VIDEO_FLAGS = _property(rb"\w{1,20}:(?:MotionPhoto|MicroVideo)\w*")
_DIRECTORY = _property(rb"\w{0,20}Container\w{0,5}:Directory")  # Lists what is appended to the file.
_LIST_ITEM = re.compile(rb"<rdf:li\b(?:[^<>]*/>|(?:(?!</?rdf:li\b).)*+</rdf:li>)", re.DOTALL)
_LENGTH = re.compile(rb"""(\w:(?:Length|MicroVideoOffset|VideoLength)(?:\s*=\s*["']|>))(\d{1,10})(["']|</[\w:]+>) *""")
_LONGEST_LENGTH = 10  # Digits.
_PLAIN_PACKET = re.compile(rb"<rdf:RDF\b[^\0]{0,1000000}?</rdf:RDF>")
_GAIN_MAP = _property(rb"hdrgm:\w+")
_EXTENSION_LINK = _property(rb"xmpNote:HasExtendedXMP")
_NAMESPACE = re.compile(rb"""\s(xmlns:[\w.-]+)\s*=\s*(?:"[^"]*"|'[^']*')""")
_START, _END = b'<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">', b"</rdf:RDF>"
_OUTER_START, _OUTER_END = b'<x:xmpmeta xmlns:x="adobe:ns:meta/">', b"</x:xmpmeta>"
_ALTERNATIVES = '<rdf:Alt><rdf:li xml:lang="x-default">{}</rdf:li></rdf:Alt>'
# PNG's usual keywords, and the properties that the XMP specification pairs with them.
_TEXT_PROPERTIES = {
    "Title": ("dc:title", _ALTERNATIVES),
    "Author": ("dc:creator", "<rdf:Seq><rdf:li>{}</rdf:li></rdf:Seq>"),
    "Description": ("dc:description", _ALTERNATIVES),
    "Copyright": ("dc:rights", _ALTERNATIVES),
    "Comment": ("exif:UserComment", _ALTERNATIVES),
    "Software": ("xmp:CreatorTool", "{}"),
}
_TEXT_NAMESPACES = (
    'xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:exif="http://ns.adobe.com/exif/1.0/" '
    'xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmlns:text="urn:hiwl:text:"'
)


def _spaces(found: re.Match[bytes]) -> bytes:
    return b" " * len(found[0])


def _without_video_item(directory: re.Match[bytes]) -> bytes:
    rest = _LIST_ITEM.sub(lambda item: _spaces(item) if b"MotionPhoto" in item[0] else item[0], directory[0])
    return rest if len(_LIST_ITEM.findall(rest)) > 1 else _spaces(directory)


def _claims_video(packet: bytes) -> bool:
    return b"MotionPhoto" in packet or b"MicroVideo" in packet


def without_video(packet: bytes) -> bytes:
    """The packet less its claims of a motion video."""
    return _DIRECTORY.sub(_without_video_item, _VIDEO_FLAGS.sub(_spaces, packet)) if _claims_video(packet) else packet


def _with_room_for_lengths(packet: bytes) -> bytes:
    """Spaces after each length let `with_lengths` change it once the packet lies in a file."""
    return _LENGTH.sub(lambda found: found[0] + b" " * (_LONGEST_LENGTH - len(found[2])), packet)


def with_lengths(packet: bytes, lengths: dict[int, int]) -> bytes:
    """A motion photo's cleaned packet, at the same size, with these lengths of the file's parts replaced."""

    def replaced(found: re.Match[bytes]) -> bytes:
        new = b"%s%d%s" % (found[1], lengths.get(int(found[2]), int(found[2])), found[3])
        return new.ljust(len(found[0])) if len(new) <= len(found[0]) else found[0]

    return _LENGTH.sub(replaced, packet)


def edit_video_claims(file: bytes, edit: Callable[[bytes], bytes]) -> bytes:
    """Applies an edit that keeps the size to each packet that claims a video, within a JPEG, HEIC or AVIF."""
    return _PLAIN_PACKET.sub(lambda found: edit(found[0]) if _claims_video(found[0]) else found[0], file)


def clean(packet: bytes, picture: Picture) -> bytes:
    """The packet less its previews, and its links to what the copy will lack: a C2PA manifest, or a video."""
    cleaned = _PREVIEWS.sub(_spaces, packet)
    if cleaned != packet:
        picture.note(PREVIEW_REMOVED)
    if any(_MANIFEST_LINK.search(found[0]) for found in _PROVENANCE.finditer(cleaned)):
        cleaned = _PROVENANCE.sub(_spaces, cleaned)
        picture.note(SIGNATURE_REMOVED)
    return _with_room_for_lengths(cleaned) if picture.motion and _claims_video(cleaned) else without_video(cleaned)


def without_appended_images(packet: bytes) -> bytes:
    """The packet less its claims of a gain map or other images after the picture."""
    return _GAIN_MAP.sub(_spaces, _DIRECTORY.sub(_spaces, packet))


def with_orientation(packet: bytes, orientation: int) -> bytes:
    return re.sub(rb"""(tiff:Orientation(?:=["']|>))[1-8]""", rb"\g<1>%d" % orientation, packet)


def _with_descriptions(packet: bytes, descriptions: bytes) -> bytes:
    packet = packet or _OUTER_START + _OUTER_END
    if _END not in packet:  # It says nothing yet.
        packet = re.sub(rb"<rdf:RDF[^<>]*/>", b"", packet).replace(_OUTER_END, _START + _END + _OUTER_END)
    before, end, after = packet.rpartition(_END)
    if not end:
        raise Refusal("Its XMP is damaged, so its other metadata cannot move there. Keep its format.")
    return before + descriptions + end + after


def join_extension(packet: bytes, extension: bytes) -> bytes:
    """One packet from the two that a JPEG holds when its XMP is too long for a segment."""
    start, end = extension.find(b"<rdf:Description"), extension.rfind(_END)
    if not 0 <= start < end:
        raise Refusal("Its extended XMP is damaged, and cannot move to another format. Keep it as JPEG.")
    outer = {found[1]: found[0] for found in _NAMESPACE.finditer(extension[:start])}

    def declaring(tag: re.Match[bytes]) -> bytes:
        own = _NAMESPACE.findall(tag[1])
        return b"<rdf:Description" + b"".join(text for name, text in outer.items() if name not in own) + tag[1]

    descriptions = re.sub(rb"<rdf:Description\b([^<>]*)", declaring, extension[start:end])
    return _with_descriptions(_EXTENSION_LINK.sub(b"", packet), descriptions)


def link_to_extension(digest: bytes) -> bytes:
    """A packet that only says that the rest is in a JPEG's extension, which has this MD5 digest."""
    link = b'<rdf:Description rdf:about="" xmlns:xmpNote="http://ns.adobe.com/xmp/note/" xmpNote:HasExtendedXMP="%s"/>'
    return _with_descriptions(b"", link % digest)


def with_text(packet: bytes, text: list[tuple[str, str]]) -> bytes:
    """The packet with these keywords and texts added. No property that it has is replaced."""
    elements: dict[str, str] = {}
    for number, (keyword, content) in enumerate(text):
        name, layout = _TEXT_PROPERTIES.get(keyword, ("", ""))
        if not name or name in elements or name.encode() in packet:
            name, layout = "text:" + re.sub(r"^(?![A-Za-z])|[^\w.-]", "_", keyword, flags=re.ASCII), "{}"
            name += f"-{number}" * (name in elements or name.encode() in packet)
        allowed = re.sub("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", " ", content)  # XML cannot hold these at all.
        elements[name] = f"<{name}>{layout.format(escape(allowed, quote=False))}</{name}>"
    description = f'<rdf:Description rdf:about="" {_TEXT_NAMESPACES}>{"".join(elements.values())}</rdf:Description>'
    return _with_descriptions(packet, description.encode())
