"""Signs a marked picture with C2PA, strips the manifest as a platform would, and finds it again through the mark.

It needs the `demo` and `c2pa` extras. The certificates are made on the spot, so no validator will trust them.

python -m examples.c2pa_soft_binding
"""

import base64
import datetime
import io
import json
import uuid

import c2pa
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from PIL import Image
from skimage import data

import hiwl_jax

ALGORITHM = "org.example.hiwl.2"  # Not on C2PA's list of soft bindings. Use a name under your own domain.
JPEG = "image/jpeg"


def example_signer() -> c2pa.Signer:
    """A signer with a throwaway certificate, under a throwaway authority."""
    authority, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now = datetime.datetime.now(datetime.UTC)
    usage = x509.KeyUsage(True, *[False] * 8)  # Digital signatures only.
    certificate = (
        x509.CertificateBuilder()
        .issuer_name(x509.Name.from_rfc4514_string("CN=Example authority,O=Example"))
        .subject_name(x509.Name.from_rfc4514_string("CN=Example signer,O=Example"))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=1))
        .not_valid_after(now + datetime.timedelta(days=1))
        .add_extension(usage, critical=True)
        .add_extension(x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.EMAIL_PROTECTION]), critical=True)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.public_key()), critical=False)
        .sign(authority, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return c2pa.Signer.from_info(c2pa.C2paSignerInfo(b"es256", certificate.public_bytes(pem), secret, None))


def manifest_for(identifier: uuid.UUID) -> dict[str, object]:
    """A manifest which says that the picture's watermark holds this ID."""
    created = {
        "action": "c2pa.created",
        "digitalSourceType": "http://cv.iptc.org/newscodes/digitalsourcetype/digitalCapture",
    }
    binding = {"alg": ALGORITHM, "blocks": [{"scope": {}, "value": base64.b64encode(identifier.bytes).decode()}]}
    return {
        "title": "A cup of coffee",
        "assertions": [
            {"label": "c2pa.actions", "data": {"actions": [created, {"action": "c2pa.watermarked.bound"}]}},
            {"label": "c2pa.soft-binding", "data": binding},
        ],
    }


def as_jpeg(image: Image.Image, quality: int) -> bytes:
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return file.getvalue()


def main() -> None:
    marker, identifier = hiwl_jax.Watermarker(b"an example, not a secret"), uuid.uuid4()
    marked = marker.embed(as_jpeg(Image.fromarray(data.coffee()), 92), identifier)  # First, or it breaks the signature.
    signed = io.BytesIO()
    repository = {
        identifier: c2pa.Builder(manifest_for(identifier)).sign(example_signer(), JPEG, io.BytesIO(marked), signed)
    }

    shared = as_jpeg(Image.open(signed).resize((480, 320)), 80)
    print(f"The shared copy has {'a' if b'c2pa' in shared else 'no'} manifest.")
    reading = marker.read(shared)
    if not reading.bound:  # A mark that is not bound may have been moved here from another picture.
        raise SystemExit("It has no mark that is bound to it.")
    # The manifest's hash is that of the signed file. For this copy, the mark is the only link.
    store = json.loads(c2pa.Reader(JPEG, io.BytesIO(shared), repository[reading.payload]).json())
    manifest = store["manifests"][store["active_manifest"]]
    print(f"Its mark leads to {manifest['title']!r}, signed by {manifest['signature_info']['common_name']}.")


if __name__ == "__main__":
    main()
