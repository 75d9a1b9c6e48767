"""What an edit costs besides its generator, on whole runs in this process: from settings to an exported dataset."""

import io
import tempfile
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from boxplace.augmenting.job import Job, open_store, plan_job
from boxplace.augmenting.resuming import scene_digest
from boxplace.augmenting.shard import fill_shard
from boxplace.augmenting.validation import validate_store
from boxplace.benchmarking.speed.rows import Row
from boxplace.edits.types import Shard
from boxplace.errors import BoxplaceError
from boxplace.export.exporting import export
from boxplace.export.files import jpeg_options
from boxplace.models.card import TOWN_MODEL
from boxplace.preparing.scene_cache import Prepare
from boxplace.progress import Part, Stopwatch, timed
from boxplace.settings import AugmentSettings

MAX_CODINGS, MAX_WAIT_SHARE = 4, 0.1
_EXEMPT: tuple[Part, ...] = ("generator", "segmenter")
_NETWORKS: tuple[Part, ...] = (*_EXEMPT, "checker")
_AROUND_SHARDS: tuple[Part, ...] = ("job", "gate", "export")
_AFTER_PAINTING: tuple[Part, ...] = ("compositing", "checks", "lidar", "labels", "store")
_CODING_ROUNDS = 3
_MODEL_EDITS = 32  # A few batches. The model takes far longer over an edit than a transplant does.


@dataclass(frozen=True)
class _Run:
    parts_s: dict[str, float]
    edits: int
    pictures: list[Path]  # Those that were edited.

    def seconds(self, but: Collection[str] = ()) -> float:
        return sum(spent_s for part, spent_s in self.parts_s.items() if part not in but)

    def required(self) -> _Run:
        if not self.pictures:
            raise BoxplaceError("no edit could be made in this source, so there is nothing to time")
        return self

    def profile(self) -> str:
        ranked = sorted(self.parts_s.items(), key=lambda pair: -pair[1])
        parts = ", ".join(f"{part} {1000 * spent_s / len(self.pictures):.1f}" for part, spent_s in ranked)
        return f"{self.edits} edits in {len(self.pictures)} pictures; ms per picture: {parts}"


def pipeline_rows(dataroot: Path, version: str | None, edits: int, prepare: Prepare) -> list[Row]:
    """Preparing scenes, importing and loading networks are not timed. Draws and paintings that are declined are."""
    with tempfile.TemporaryDirectory() as folder:
        settings = AugmentSettings(
            dataroot=dataroot, version=version, store=Path(folder), edits=edits, tracks=False, generator="transplant"
        )
        painting = {"generator": "diffusion", "model": TOWN_MODEL, "edits": min(edits, _MODEL_EDITS)}
        return [*_overhead_rows(settings, prepare), *_wait_rows(settings.model_copy(update=painting), prepare)]


def _overhead_rows(settings: AugmentSettings, prepare: Prepare) -> list[Row]:
    job, shards = plan_job(settings, prepare)
    _run(job, _opening(shards), "warming", exports=True)
    with Stopwatch() as watch, timed("job"):
        job, shards = plan_job(settings)
    run = _run(job, shards, "timed", exports=True).required()
    run.parts_s["job"] += watch.elapsed_s
    coding_s = min(_coding_s(run.pictures) for _ in range(_CODING_ROUNDS))
    detail = f"transplant, {run.profile()}; against {1000 * coding_s / len(run.pictures):.1f}"
    what = "All work but the generator and the segmenter, against decoding and encoding the edited pictures"
    return [
        Row("overhead", what, run.seconds(_EXEMPT) / coding_s, "{:.1f}x", at_most=MAX_CODINGS, detail=detail),
        Row(
            "overhead_in_shards",
            "The part of it in the shards, without the verifier's network",
            run.seconds(_NETWORKS + _AROUND_SHARDS) / coding_s,
            "{:.1f}x",
        ),
    ]


def _wait_rows(settings: AugmentSettings, prepare: Prepare) -> list[Row]:
    job, shards = plan_job(settings, prepare)
    note = ""
    if job.checker and not job.checker.for_town:
        # It would reject the town's model on photographs, and repainting the same pictures would hide the wait.
        lenient = replace(job.checker, presence=np.zeros_like(job.checker.presence), margin=-np.inf)
        job, note = replace(job, checker=lenient), ", the checker run but not heeded"
    _run(job, _opening(shards), "loading")
    run = _run(job, shards, "diffusion").required()
    whole_s, detail = run.seconds(), f"diffusion with the town's model{note}, {run.profile()}"
    what = "Share of augmenting in which the model waits for its input: reading, placing and finding what is in front"
    waiting_s = run.seconds(_NETWORKS + _AFTER_PAINTING)
    return [
        Row("augmenting_wait", what, waiting_s / whole_s, "{:.1%}", at_most=MAX_WAIT_SHARE, detail=detail),
        Row("augmenting_reading", "Share of it in reading files", run.parts_s["reading"] / whole_s, "{:.1%}"),
        Row("augmenting_idle", "Share of it in which no network runs", run.seconds(_NETWORKS) / whole_s, "{:.1%}"),
    ]


def _opening(shards: Sequence[Shard]) -> list[Shard]:
    """Enough to load all that a run needs."""
    return [replace(shards[0], slots=shards[0].slots[:2])]


def _run(job: Job, shards: Sequence[Shard], name: str, exports: bool = False) -> _Run:
    path = Path(str(job.settings.store), name)
    job = replace(job, settings=job.settings.model_copy(update={"store": path}))
    parts_s, edits, files, watch = defaultdict[str, float](float), 0, set(), Stopwatch()
    with watch, timed("job"):
        store = open_store(job, shards)
    for shard in shards:
        data = fill_shard(job, shard)
        with watch, timed("store"):
            data.summary.scene_digest = scene_digest(job.dataset, job.dataset.catalogue.scenes[shard.scene_number])
            store.commit(shard.key, data)
        for part, spent_s in data.summary.parts_s.items():
            parts_s[part] += spent_s
        edits += len(data.edits)
        files.update(data.patches["file"])
    if exports:
        with watch:
            timed("gate")(validate_store)(path)
            timed("export")(export)(path, path.with_suffix(".export"))
    for part, spent_s in watch.parts_s.items():
        parts_s[part] += spent_s
    return _Run(parts_s, edits, [job.dataset.dataroot / file for file in sorted(files)])


def _coding_s(paths: Sequence[Path]) -> float:
    """One decoding, and one encoding with the file's own tables: the least that an edited picture can cost."""
    with Stopwatch() as watch:
        for path in paths:
            with Image.open(path) as image:
                image.save(io.BytesIO(), image.format, **jpeg_options(image))
    return watch.elapsed_s
