"""Reads and traces marks after a round trip through a diffusion model's autoencoder, and prints a JSON line for each.

python -m experiments.hiwl_autoencoder --data=photos [--limit=6] [--size=512]

It needs `pip install torch diffusers`, and downloads the autoencoder from Hugging Face.
"""

import json

import numpy as np
from absl import flags
from PIL import Image, ImageOps

import hiwl_jax
from experiments.launch import launch
from watermark_common.io.files import local_path
from watermark_common.io.images import list_images, read_image

DATA = flags.DEFINE_string("data", None, "A folder of pictures.", required=True)
LIMIT = flags.DEFINE_integer("limit", 6, "Use so many pictures, spread through the folder.", lower_bound=1)
SIZE = flags.DEFINE_integer("size", 512, "The long side at which pictures are marked.", lower_bound=256)
_AUTOENCODER, _LATENT_STEP = "stabilityai/sd-vae-ft-mse", 8
_RECIPIENTS = [f"agency {number}" for number in range(200)]


def main() -> None:
    import torch
    from diffusers import AutoencoderKL

    autoencoder, marker = AutoencoderKL.from_pretrained(_AUTOENCODER), hiwl_jax.Watermarker(bytes(range(32)))
    paths = list_images(local_path(DATA.value))
    for path in paths[1 :: max(len(paths) // LIMIT.value, 1)][: LIMIT.value]:
        fitted = np.asarray(ImageOps.contain(Image.fromarray(read_image(path)), (SIZE.value, SIZE.value)))
        height, width = (extent - extent % _LATENT_STEP for extent in fitted.shape[:2])
        marked = marker.embed(original := fitted[:height, :width], _RECIPIENTS[0])
        with torch.no_grad():
            decoded = autoencoder(torch.from_numpy(marked / np.float32(127.5) - 1).permute(2, 0, 1)[None]).sample
        suspect = np.rint(127.5 * (decoded[0].permute(1, 2, 0).numpy() + 1)).clip(0, 255).astype(np.uint8)
        traced = {match.payload: match.p_value for match in marker.trace(suspect, original, _RECIPIENTS)}
        print(json.dumps({"picture": path.name, "read": marker.read(suspect).payload, "traced": traced}), flush=True)


if __name__ == "__main__":
    launch(main)
