"""Table 2, and the quality behind Figures 10 and 11."""

from collections.abc import Iterable
from typing import Any

from experiments.hiwl import published
from experiments.hiwl.study import OURS, Case, Study
from watermark_common.io.tables import markdown

_DIGITS = {"images": 0, "psnr": 2, "ssim": 3, "apd": 2, "lpips": 3, "fid": 1}
_HEADER = "Images", "PSNR", "SSIM", "APD", "LPIPS", "FID"


def _cells(quality: dict[str, float]) -> list[str]:
    return [f"{quality[name]:.{digits}f}" if name in quality else "" for name, digits in _DIGITS.items()]


def measure(study: Study) -> dict[str, Any]:
    """Table 2: each method's quality in each domain. Ours is also measured on the fewer covers that peers get."""
    settings, cases = study.settings, {OURS: Case(study.settings.images)}
    if peers := study.peer_cases("cover"):
        cases |= {f"{OURS}, on the peers' covers": Case(settings.peer_images)} | peers
    return {
        domain: {name: study.quality(case._replace(domain=domain), settings.perceptual) for name, case in cases.items()}
        for domain in published.TABLE_2
    }


def table(data: dict[str, Any]) -> str:
    """Table 2 as Markdown, with the paper's rows quoted beneath ours."""
    rows = []
    for domain, methods in data.items():
        rows += [[domain, name, *_cells(quality)] for name, quality in methods.items()]
        for name, values in published.TABLE_2[domain].items():
            rows.append([domain, f"{name} (quoted)", *_cells(dict(zip(list(_DIGITS)[1:], values, strict=True)))])
    caption = "FID falls as a set grows, so compare it only between measured rows of one size. Table 4 has the times."
    return f"{caption}\n\n{markdown(['Domain', 'Method', *_HEADER], rows, labels=2)}"


def measure_domains(domains: Iterable[str], study: Study) -> dict[str, Any]:
    """The quality of our mark in each of `domains`, for Figures 10 and 11."""
    return {domain: study.quality(Case(study.settings.images, domain=domain)) for domain in domains}


def quality_table(label: str, data: dict[str, Any]) -> str:
    """PSNR, SSIM and APD as Markdown, with a row for each entry of `data`."""
    return markdown([label, *_HEADER[:4]], [[name, *_cells(quality)[:4]] for name, quality in data.items()])
