"""Judging a claim: the commitment first, and then the suspect."""

import dataclasses
import hmac
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from capacity_jax.ownership.clean_copy import as_clean, is_path
from capacity_jax.ownership.identity import as_identity, show
from capacity_jax.ownership.key import Key
from capacity_jax.ownership.key_file import parse_commitment
from capacity_jax.ownership.verdict import Verdict, judge_spread
from capacity_jax.settings import SIGNIFICANCE, WEAKEST_SIGNIFICANCE, Rounds
from capacity_jax.spread.reading import TESTS, read_mark
from capacity_jax.weights.files import Checkpoint, open_checkpoint
from watermark_common.io.files import local_path

if TYPE_CHECKING:
    from capacity_jax.models.classifier import Classifier

_MOST_PACKED = 0.1  # Of a suspect's bytes. Positions and masks are integers too, but far fewer.


def _verify_spread(key: Key, suspect: Any, significance: float, progress: bool) -> Verdict:
    if not hasattr(suspect, "params") and (not is_path(suspect) or Path(suspect).suffix == ".csv"):
        raise ValueError("The spread scheme reads a model's weights, so labels cannot show its mark.")
    if sum(math.prod(layer.shape) for layer in key.site.layers) < 4 * math.log(TESTS / significance):
        raise ValueError(f"The key marks too few weights for any verdict at p = {significance:g}.")
    source = as_clean(suspect)
    checkpoint = open_checkpoint(source, suspect=True) if isinstance(source, Path) else Checkpoint(Path(), source, {})
    tensors = checkpoint.tensors
    reading = read_mark(key.mark, key.clean_tensors(progress), tensors.values(), significance, progress)
    if not (verdict := judge_spread(key, reading, significance)):
        if checkpoint.unread:  # The mark may be in what could not be read.
            raise checkpoint.unread[0]
        read = {name for carrier in reading.carriers for name in carrier.found_in}
        sizes = {name: tensor.size * tensor.dtype.itemsize for name, tensor in tensors.items()}
        packed = [name for name in sizes if name not in read and tensors[name].dtype in (np.uint8, np.int32, np.uint32)]
        if sum(sizes[name] for name in packed) > _MOST_PACKED * sum(sizes.values()):
            raise ValueError(
                f"The suspect's weights, such as {max(packed, key=sizes.__getitem__)}, are packed integers, which "
                "cannot be read here. Dequantise it with the library that made it, and save it as safetensors."
            )
    return verdict


def verify(
    key: Key,
    suspect: Classifier | Callable[[np.ndarray], Any] | str | os.PathLike[str],
    commitment: str,
    *,
    identity: str | bytes | None = None,
    clean: Classifier | str | os.PathLike[str] | None = None,
    vote: Rounds = "none",
    align_to: Classifier | None = None,
    significance: float = SIGNIFICANCE,
    progress: bool = False,
) -> Verdict:
    """Tests a suspect for a key's mark: Verify (Eq. 3), with the chance that a model without the mark does as well.

    Raises ValueError unless the key, and the `identity` if one is named, match the published `commitment`.

    Args:
        key: The claimant's key.
        suspect: A `Classifier`, or the path of a checkpoint. For a scheme that reads labels, also a function from uint8
            triggers to labels or scores, or the path of a CSV file of labels.
        commitment: The text that was published before the model.
        identity: The one that is claimed.
        clean: For a spread key, the clean model, if it is no longer where the key was made.
        vote: Read by majority over noise on the "weights" (MROV, Eq. 10) or on the "keys" (MROV-V, Eq. 14). A spread
            mark is read linearly, so its plain reading is already what a vote tends to.
        align_to: The clean model with its code, which undoes a reordering of neurons for the paper's schemes.
        significance: The p-value at or under which the suspect counts as marked.
        progress: Whether to show the progress of long work.

    >>> from capacity_jax import Classifier, embed, keygen
    >>> clean = Classifier.of_weights({"w": np.random.default_rng(0).normal(size=(100, 80))})
    >>> key = keygen(clean, identity="our team")
    >>> stolen = Classifier.of_weights({"renamed": embed(clean, key).params["w"].T})
    >>> verify(key, stolen, key.commitment).recovered, verify(key, clean, key.commitment).marked
    (b'our team', False)
    """
    if not 0 < significance <= WEAKEST_SIGNIFICANCE:
        raise ValueError(f"significance is {significance}; expected above 0 and at most {WEAKEST_SIGNIFICANCE}.")
    if not hmac.compare_digest(parse_commitment(commitment), key.commitment):
        raise ValueError("This key does not match the commitment: it is another key, or its claim was changed.")
    if identity is not None and as_identity(identity) != key.identity:
        raise ValueError(
            f"The commitment is to the identity {show(key.identity)!r}, not {show(as_identity(identity))!r}."
        )
    if vote != "none":
        key.noise(vote)  # It refuses a vote that the key cannot hold.
    if key.is_spread:
        key = dataclasses.replace(key, clean=as_clean(clean or align_to)) if clean or align_to else key
        return _verify_spread(key, suspect, significance, progress)

    from capacity_jax.models.classifier import Classifier
    from capacity_jax.models.loading import with_code
    from capacity_jax.ownership.classifiers.judging import judge_labels, judge_weights

    if clean is not None:
        raise ValueError(f"Only a spread key is read against --clean. For {key.scheme_name}, use --align-to.")
    path = local_path(suspect) if isinstance(suspect, str | os.PathLike) else None
    if path and (path.is_dir() if key.scheme.black_box else path.suffix != ".csv"):
        suspect = with_code(open_checkpoint(path, suspect=True), None)
    if isinstance(suspect, Classifier):
        return judge_weights(key, suspect, vote, align_to, significance)
    if not callable(suspect) and not is_path(suspect):
        raise ValueError(f"The suspect is a {type(suspect).__name__}; expected a Classifier, a function or a path.")
    if align_to is not None:
        raise ValueError("Labels need no alignment; only a suspect's weights can be aligned to the clean model.")
    return judge_labels(key, suspect, vote, significance)
