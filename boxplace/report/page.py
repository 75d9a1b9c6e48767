"""The report: one HTML file that needs nothing else."""

import base64
import io
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from boxplace.arrays import Pixels
from boxplace.destinations import refuse_foreign, refuse_inside
from boxplace.drafts import staged
from boxplace.export.source import scene_number, source_of
from boxplace.locations import Location, absolute
from boxplace.report.coverage import compared, source_poses
from boxplace.report.examples import SIZE_PX, examples
from boxplace.report.outcome import Outcome
from boxplace.store.store import Store

MAX_EXAMPLES, MAX_LISTED = 24, 200
_START = "<!doctype html><!-- boxplace report -->"


def write_report(store_path: str | Location, page: Path | None = None, dataroot: Path | None = None) -> Path:
    """By default the page lies beside the store, or for a URL in the working folder. It replaces only a report."""
    place = absolute((store := Store(store_path)).path)
    page = page or Path(f"{place if isinstance(place, Path) else place.name}.html")
    dataset = source_of(store, dataroot)
    refuse_inside(page, dataset.dataroot)
    refuse_foreign(page, _START, "report")
    outcome, scenes = (
        Outcome.of_store(store),
        {dataset.catalogue.scenes[scene_number(key)] for key in store.provenance.shards},
    )
    text = render(
        "page.html",
        name=place.name,
        provenance=store.provenance,
        verdict=store.verdict(),
        counts=outcome.counts(),
        coverage=compared(outcome.placed, source_poses(dataset, list(scenes))),
        examples=examples(store, dataset, outcome.edits, MAX_EXAMPLES),
        size_px=SIZE_PX,
        reasons=list(outcome.reasons.items())[:MAX_LISTED],
        missing=outcome.missing.head(MAX_LISTED).itertuples(),
        bad_frames=outcome.bad_frames[:MAX_LISTED],
        most_listed=MAX_LISTED,
    )
    with staged(page) as draft:
        draft.write_bytes((_START + text).encode())
    return page


def render(template: str, **values: object) -> str:
    templates = Environment(loader=PackageLoader("boxplace.report", ""), autoescape=True, undefined=StrictUndefined)
    templates.filters |= {"embedded": _embedded, "count": "{:,}".format, "percent": "{:.1%}".format}
    return templates.get_template(template).render(values)


def _embedded(pixels: Pixels, kind: str) -> str:
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, quality=88)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
