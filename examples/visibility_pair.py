"""Draws an original beside its marked copy, at 100% and at 300%. It needs the `demo` extra.

python -m examples.visibility_pair docs/visibility.png
"""

import sys

import numpy as np
from skimage import data

import hiwl_jax
from hiwl_jax.contact_sheet import contact_sheet


def main(output: str) -> None:
    original = data.astronaut()
    pair = {
        "original": original,
        "marked": hiwl_jax.Watermarker(b"an example, not a secret").embed(original, "my photo"),
    }
    whole = [(name, image[:240, 60:360]) for name, image in pair.items()]
    close = [
        (f"{name}, 300%", np.kron(image[85:165, 175:275], np.ones((3, 3, 1), np.uint8))) for name, image in pair.items()
    ]
    contact_sheet([whole, close]).save(output, optimize=True)


if __name__ == "__main__":
    main(sys.argv[1])
