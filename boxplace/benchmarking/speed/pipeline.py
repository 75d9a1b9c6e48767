"""What an edit costs besides its generator, on real shards that are filled and committed in this process."""

import io
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image, JpegImagePlugin

from boxplace.augmenting.job import Job, open_store, plan_job
from boxplace.augmenting.shard import fill_shard
from boxplace.benchmarking.speed.rows import Row
from boxplace.edits.types import Shard
from boxplace.models.card import TOWN_MODEL
from boxplace.preparing.scene_cache import Prepare
from boxplace.progress import Stopwatch
from boxplace.settings import AugmentSettings

MAX_CODINGS, MAX_WAIT_SHARE = 4, 0.1
_EXEMPT, _NETWORKS = ("generator", "segmenter"), ("generator", "segmenter", "checker")
_CODING_ROUNDS = 3


@dataclass(frozen=True)
class _Run:
    parts_s: dict[str, float]
    edits: int
    pictures: list[Path]  # Those that were edited.

    def seconds(self, but: Sequence[str] = ()) -> float:
        return sum(spent_s for part, spent_s in self.parts_s.items() if part not in but)

    def profile(self, count: int) -> str:
        ranked = sorted(self.parts_s.items(), key=lambda pair: -pair[1])
        return ", ".join(f"{part} {1000 * spent_s / max(count, 1):.1f}" for part, spent_s in ranked)


def pipeline_rows(dataroot: Path, version: str | None, edits: int, prepare: Prepare) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        settings = AugmentSettings(dataroot=dataroot, version=version, store=Path(folder), edits=edits, tracks=False)
        return [*_overhead_rows(settings, prepare), *_wait_rows(settings, prepare)]


def _overhead_rows(settings: AugmentSettings, prepare: Prepare) -> list[Row]:
    job, shards = plan_job(settings, prepare)
    _run(job, shards, "warming")  # Loads the networks, and caches the masks that the same edits will need.
    run = _run(job, shards, "transplant")
    count = max(len(run.pictures), 1)
    coding_s = min(_coding_s(run.pictures) for _ in range(_CODING_ROUNDS))
    what = "All work but the generator's painting and the segmenter, against decoding and encoding the edited pictures"
    detail = (
        f"transplant, {run.edits} edits in {len(run.pictures)} pictures, masks cached; ms per picture: "
        f"{1000 * run.seconds(_EXEMPT) / count:.0f} against {1000 * coding_s / count:.1f}; {run.profile(count)}"
    )
    return [
        Row("overhead", what, run.seconds(_EXEMPT) / coding_s, "{:.1f}x", at_most=MAX_CODINGS, detail=detail),
        Row(
            "overhead_without_checker",
            "The same without the verifier's network",
            run.seconds(_NETWORKS) / coding_s,
            "{:.1f}x",
        ),
    ]


def _wait_rows(settings: AugmentSettings, prepare: Prepare) -> list[Row]:
    job, shards = plan_job(settings.model_copy(update={"model": TOWN_MODEL}), prepare)
    note = ""
    if job.checker and not job.checker.for_town:
        # It would reject the town's model on photographs, and repainting the same pictures would hide the wait.
        lenient = replace(job.checker, presence=np.zeros_like(job.checker.presence), margin=-np.inf)
        job, note = replace(job, checker=lenient), ", the checker run but not heeded"
    _run(job, [replace(shards[0], slots=shards[0].slots[:1])], "loading")
    run = _run(job, shards, "diffusion")
    detail = f"diffusion with the town's model{note}, {run.edits} edits; ms per edit: {run.profile(run.edits)}"
    what, share = (
        "Share of the time in augmenting that the models wait for files",
        run.parts_s["reading"] / run.seconds(),
    )
    return [
        Row("augmenting_wait", what, share, "{:.1%}", at_most=MAX_WAIT_SHARE, detail=detail),
        Row(
            "outside_networks",
            "Share of that time outside the generator, the segmenter and the verifier's network",
            run.seconds(_NETWORKS) / run.seconds(),
            "{:.1%}",
        ),
    ]


def _run(job: Job, shards: Sequence[Shard], name: str) -> _Run:
    job = replace(job, settings=job.settings.model_copy(update={"store": job.settings.store / name}))
    store, parts_s, edits, files = open_store(job, shards), defaultdict[str, float](float), 0, set()
    for shard in shards:
        data = fill_shard(job, shard)
        with Stopwatch() as committing:
            store.commit(shard.key, data)
        for part, spent_s in (data.summary.parts_s | {"store": committing.elapsed_s}).items():
            parts_s[part] += spent_s
        edits += len(data.edits)
        files.update(data.patches["file"])
    return _Run(parts_s, edits, [job.dataset.dataroot / file for file in sorted(files)])


def _coding_s(paths: Sequence[Path]) -> float:
    """One decoding, and one encoding with the file's own tables: the least that an edited picture can cost."""
    with Stopwatch() as watch:
        for path in paths:
            with Image.open(path) as image:
                options = {}
                if isinstance(image, JpegImagePlugin.JpegImageFile):
                    options = {"qtables": image.quantization, "subsampling": JpegImagePlugin.get_sampling(image)}
                Image.fromarray(np.asarray(image.convert("RGB"))).save(io.BytesIO(), image.format, **options)
    return watch.elapsed_s
