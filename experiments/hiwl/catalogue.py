"""Each table and figure by name."""

from functools import partial
from typing import Any

from experiments.hiwl import invisibility, published, robustness, sheets, stages, timing
from experiments.results import Experiment
from watermark_common.io.tables import markdown


def _listing(label: str, measure: str, data: dict[str, float]) -> str:
    return markdown([label, measure], [[name, f"{value:.3f}"] for name, value in data.items()])


def _domains_table(data: dict[str, Any]) -> str:
    caption = "The table is of the real domains. Unless `show_data` is set, the pictures above are free stand-ins."
    return f"{caption}\n\n{invisibility.quality_table('Domain', data)}"


def _domains(title: str, *domains: str) -> Experiment:
    measure, sheet = partial(invisibility.measure_domains, domains), partial(sheets.draw_domains, domains)
    return Experiment(title, measure, _domains_table, sheet=sheet)


EXPERIMENTS = {
    "table_2": Experiment("Table 2: image quality", invisibility.measure, invisibility.table),
    "table_3": Experiment(
        "Table 3: robustness, each method as it is meant to be used",
        partial(robustness.measure_suites, "cover"),
        partial(robustness.suites_table, published.TABLE_3),
    ),
    "table_4": Experiment("Table 4: where the time goes", timing.measure, timing.table),
    "table_5": Experiment(
        "Table 5: other domains",
        partial(robustness.measure_transfer, ("sketch", "cartoon", "generated")),
        partial(robustness.transfer_table, published.TABLE_5),
    ),
    "table_6": Experiment(
        "Table 6: all-black and all-white covers",
        partial(robustness.measure_transfer, ("black", "white")),
        partial(robustness.transfer_table, published.TABLE_6),
    ),
    "table_7": Experiment(
        "Table 7: the residual attack",
        robustness.measure_subtraction,
        partial(robustness.subtraction_table, published.TABLE_7),
    ),
    "table_8": Experiment("Table 8: the two stages", stages.measure, stages.table),
    "table_9": Experiment(
        "Table 9: robustness, every method single-shot",
        partial(robustness.measure_suites, "coco"),
        partial(robustness.suites_table, published.TABLE_9),
    ),
    "figure_4": Experiment(
        "Figure 4: where the decoder looks",
        sheets.measure_heatmaps,
        "On COCO, the gradient's mean correlation with the cover's fine detail is {:.2f}.".format,
        sheet=sheets.draw_heatmaps,
    ),
    "figure_6": Experiment(
        "Figure 6: the 18 training distortions",
        sheets.measure_distortions,
        partial(_listing, "Distortion", "Mean change on COCO, in levels"),
        sheet=sheets.draw_distortions,
    ),
    "figure_7": Experiment(
        "Figure 7: each method's mark, amplified ten times",
        sheets.measure_methods,
        partial(invisibility.quality_table, "Method, on COCO"),
        sheet=sheets.draw_methods,
    ),
    "figure_8": Experiment(
        "Figure 8: residuals, at full contrast",
        sheets.measure_residuals,
        partial(_listing, "Residuals on COCO", "Mean correlation"),
        sheet=sheets.draw_residuals,
    ),
    "figure_9": Experiment(
        "Figure 9: four strengths of each edit",
        robustness.measure_levels,
        robustness.levels_table,
        robustness.plot_levels,
    ),
    "figure_10": _domains("Figure 10: photos and art", "imagenet", "sketch", "cartoon"),
    "figure_11": _domains("Figure 11: generated pictures", "generated"),
}
