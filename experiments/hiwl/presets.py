"""The size of the study, from seconds to the published settings."""

import dataclasses

from experiments.hiwl.peers import PEERS
from hiwl_jax.training import PRESETS as TRAINING_PRESETS
from watermark_common.settings import check_settings, parse_list, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class StudySettings:
    """The defaults are the paper's, where it gives one."""

    model: str = setting("", "A shipped name or a checkpoint folder. Empty takes Table 8's two-stage run.")
    training: str = setting("paper", "The training preset of Table 8's three runs.")
    images: int = setting(1000, "The most covers from each domain, in Tables 2, 3, 8 and 9.", low=2)
    few_images: int = setting(1000, "The same in Tables 5 to 7 and Figure 9.", low=2)
    peers: str = setting(",".join(PEERS), "The PyPI peers to measure. Empty leaves them out.")
    peer_images: int = setting(1000, "The most covers that a peer gets.", low=2)
    timed_images: int = setting(1000, "The covers that Table 4 times.", low=1)
    perceptual: bool = setting(True, "Measure LPIPS and FID, which need the `perceptual` extra.")
    show_data: bool = setting(False, "Draw the figures with --data's pictures, in place of scikit-image's free ones.")
    seed: int = setting(0, "Seeds the messages and the edits.", low=0)

    def __post_init__(self) -> None:
        check_settings(self)
        if self.training not in TRAINING_PRESETS:
            raise ValueError(f"training is {self.training!r}; expected one of {', '.join(TRAINING_PRESETS)}.")
        if unknown := set(self.peer_names) - set(PEERS):
            raise ValueError(f"The peer is {min(unknown)!r}; expected one of {', '.join(PEERS)}.")

    @property
    def peer_names(self) -> list[str]:
        return parse_list(self, "peers", str) if self.peers else []


PRESETS = {
    "smoke": StudySettings(
        training="deep-smoke", images=2, few_images=2, peers="", peer_images=2, timed_images=2, perceptual=False
    ),
    "cpu": StudySettings(
        model="hiwl-128", training="deep-small", images=200, few_images=20, peer_images=10, timed_images=100
    ),
    "gpu": StudySettings(training="gpu", few_images=200, peer_images=20),
    "paper": StudySettings(),
}
