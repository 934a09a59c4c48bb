"""The report: one HTML page that needs no network."""

import base64
import gzip
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from jinja2 import Environment, PackageLoader

from popscale.report.bars import MOST_BARS
from popscale.report.colours import ancestry_colours
from popscale.report.gallery import Results, encoded, figures

# The figures and the table of samples each get about half of 10 MB, which base 64 adds a third to.
_MOST_FIGURE_BYTES, _MOST_TABLE_BYTES = 3_200_000, 3_700_000


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _images(results: Results, main: int) -> dict[str, str]:
    """With very many K, those furthest from the main one lose their diagnostics first."""

    def rank(name: str) -> tuple[bool, int]:
        kind, _, k = name.partition(".")
        return kind != "bars" and bool(k) and int(k) != main, abs(int(k or main) - main)

    images, room = {}, _MOST_FIGURE_BYTES
    for name, figure in sorted(figures(results).items(), key=lambda item: rank(item[0])):
        if room > 0:
            svg = encoded(figure, "svg", 160)
            images[name], room = "data:image/svg+xml;base64," + _base64(svg), room - len(svg)
    return images


def _sample_table(result: xr.Dataset) -> str:
    """For the page's search: gzipped JSON and a line break, then each sample's ancestries and their percentages.

    A cohort too large for all of them keeps each sample's largest few.
    """
    q, names = result.sample_ancestry.values, result.ancestry_id.values.tolist()
    labels = result.sample_label.values.tolist() if "sample_label" in result else []
    for count in dict.fromkeys((q.shape[1], *(few for few in (3, 1) if few < q.shape[1]))):
        if count > 3 and len(q) * count > _MOST_TABLE_BYTES / 3:
            continue
        largest = np.argsort(-q, axis=1, kind="stable")[:, :count]
        percentages = np.nan_to_num(100 * np.take_along_axis(q, largest, axis=1), nan=255).round()
        head = json.dumps(
            {"ids": result.sample_id.values.tolist(), "labels": labels, "names": names, "count": count},
            separators=(",", ":"),
        )
        content = gzip.compress(
            head.encode() + b"\n" + np.vstack([largest.T, percentages.T]).astype(np.uint8).tobytes(), 4, mtime=0
        )
        if len(content) <= _MOST_TABLE_BYTES:
            return _base64(content)
    return ""


def render(title: str, results: Results, summary: Mapping[str, Any]) -> str:
    """The page for a result at each K, given the figures that `summary.json` holds."""
    main = summary["recommended_k"] or max(results)
    environment = Environment(loader=PackageLoader("popscale.report", "templates"), autoescape=True, trim_blocks=True)
    environment.filters["grouped"] = "{:,}".format
    return environment.get_template("page.html").render(
        title=title,
        summary=summary,
        fits=summary["fits"],
        main=next((fit for fit in summary["fits"] if fit["k"] == main), None),
        images=_images(results, main),
        table=_sample_table(results[main]) if "sample_ancestry" in results[main] else None,
        colours=ancestry_colours(max(results)),
        binned=summary["samples"] > MOST_BARS,
    )
