"""The flags that both papers' launchers share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from absl import flags

from experiments.results import Experiment, draw_result, write_result
from watermark_common.io.files import local_path


class PaperFlags:
    """Defines the flags that choose a paper's experiments, preset and folders, and writes the results there."""

    def __init__(self, paper: str, experiments: dict[str, Experiment], module_name: str) -> None:
        self._paper, self._experiments = paper, experiments
        own: dict[str, Any] = {"module_name": module_name}
        names, presets = list(experiments), ["smoke", "cpu", "gpu", "paper"]
        flags.DEFINE_multi_enum("experiment", names, names, "A table or figure; may be repeated.", **own)
        flags.DEFINE_enum("preset", "cpu", presets, "The settings that other flags override.", **own)
        flags.DEFINE_string("output", None, f"The folder for results. Default: output/{paper}-PRESET.", **own)
        flags.DEFINE_string("work", None, f"The folder for finished parts. Default: runs/{paper}-PRESET.", **own)
        flags.DEFINE_bool("redraw", False, "Only draw the tables and plots, from the JSON in --output.", **own)

    @property
    def chosen(self) -> list[str]:
        return flags.FLAGS.experiment

    @property
    def preset(self) -> str:
        return flags.FLAGS.preset

    @property
    def work(self) -> Path:
        return local_path(flags.FLAGS.work or f"runs/{self._paper}-{self.preset}")

    @property
    def _output(self) -> Path:
        return local_path(flags.FLAGS.output or f"output/{self._paper}-{self.preset}")

    def _draw(self, name: str) -> None:
        print(draw_result(self._output, name, self._experiments[name]), flush=True)

    def write(self, study: Any, settings: dict[str, Any]) -> None:
        """Measures and draws each chosen experiment."""
        heading = {"preset": self.preset, "settings": settings}
        for name in self.chosen:
            write_result(self._output, name, self._experiments[name], study, heading)
            self._draw(name)
        print(f"Wrote the results to {self._output}.")

    def run(self, measure: Callable[[], None]) -> None:
        """Calls `measure`, or with --redraw only draws from the JSON that it left."""
        if not flags.FLAGS.redraw:
            measure()
            return
        for name in self.chosen:
            self._draw(name)
