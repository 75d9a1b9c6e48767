"""Which generator a run uses. The choice is made once, and is small enough to send to each worker."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from boxplace.bank.cutting import donor_files
from boxplace.bank.matching import open_bank
from boxplace.blending.sun import Daylight
from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.index import Dataset
from boxplace.edits.protocol import Generator
from boxplace.errors import BoxplaceError
from boxplace.files import cache, digest, remembered_digest
from boxplace.generators.transplant import Transplant
from boxplace.models.card import TOWN_MODEL, own_digest, painting_folder, read_card
from boxplace.models.leaks import refuse_leak
from boxplace.models.remote import local_copy
from boxplace.preparing.crops import Crops, prepare_crops
from boxplace.preparing.scene_cache import Prepare
from boxplace.settings import AugmentSettings
from boxplace.splitting.models import helping_model
from boxplace.town.layout import are_town


@dataclass(frozen=True)
class GeneratorChoice:
    name: str
    classes: Mapping[str, int]  # What it can make; for a bank, with the number of vehicles that it has of each.
    digest: str
    files: tuple[Path, ...]
    keeps_look: bool = True  # Across cameras and along a track.
    is_exact: bool = False  # Its pixels cannot disagree with the pose.
    takes_exemplars: bool = False
    learnt_from: tuple[str, ...] = ()  # A model's scenes.
    follows_heading: bool = True  # Some of the paper's conditionings cannot tell front from back.
    # A class whose donors are all from one scene has none for that scene, where they already show.
    barren_scenes: Mapping[str, int] = field(default_factory=dict)

    def load(self, settings: AugmentSettings, daylight: Daylight) -> Generator:
        return _KINDS[self.name].load(settings, self, daylight)


class _Kind(Protocol):
    def choose(
        self, settings: AugmentSettings, dataset: Dataset, scenes: Sequence[SceneEntry], prepare: Prepare
    ) -> GeneratorChoice: ...

    def load(self, settings: AugmentSettings, choice: GeneratorChoice, daylight: Daylight) -> Generator: ...


class _Transplant:
    def choose(
        self, settings: AugmentSettings, dataset: Dataset, scenes: Sequence[SceneEntry], prepare: Prepare
    ) -> GeneratorChoice:
        completes = settings.complete_donors
        model = helping_model(settings.layer_model, dataset, scenes, "complete_donors") if completes else None
        files = donor_files(dataset, scenes, settings.bank_scenes, prepare, model)
        bank = open_bank(files)
        if not len(bank.table):
            raise BoxplaceError(
                f"{dataset.dataroot}: shows no vehicle clearly enough to transplant; try --generator render"
            )
        classes = bank.instances_by_class()
        homes = {name: set(bank.scene[bank.vehicle_class == name].tolist()) for name in classes}
        barren = {
            name: min(numbers)
            for name, numbers in homes.items()
            if len(numbers) == 1 and dataset.catalogue.has_sequences
        }
        return GeneratorChoice(
            "transplant",
            dict(sorted(classes.items())),
            # By what they were cut from: a machine that cuts them again may differ in a pixel, and must still resume.
            digest([file.relative_to(cache()).as_posix() for file in files]),
            files,
            barren_scenes=barren,
        )

    def load(self, settings: AugmentSettings, choice: GeneratorChoice, daylight: Daylight) -> Generator:
        return Transplant(open_bank(choice.files), daylight)


class _Render:
    def choose(
        self, settings: AugmentSettings, dataset: Dataset, scenes: Sequence[SceneEntry], prepare: Prepare
    ) -> GeneratorChoice:
        from boxplace.rendering.assets import Assets, load_gltf

        folder = settings.meshes.resolve() if settings.meshes else None
        assets = Assets(folder)
        for path in (path for paths in assets.files.values() for path in paths):
            load_gltf(path)  # A bad file is refused before any work.
        # A .gltf file keeps its buffers and textures beside it.
        content = (
            remembered_digest(sorted(path for path in folder.rglob("*") if path.is_file())) if folder else "built-in"
        )
        return GeneratorChoice(
            "render",
            dict.fromkeys(assets.counts, 0),
            content,
            (folder,) if folder else (),
            not settings.repaint,
            not settings.repaint,
        )

    def load(self, settings: AugmentSettings, choice: GeneratorChoice, daylight: Daylight) -> Generator:
        from boxplace.generators.render import Render
        from boxplace.rendering.assets import Assets

        repainter = None
        if settings.repaint:
            from boxplace.rendering.repaint import load_repainter

            repainter = load_repainter(settings.repaint_base, settings.repaint_controlnet)
        return Render(Assets(choice.files[0] if choice.files else None), daylight, repainter)


class _Diffusion:
    def choose(
        self, settings: AugmentSettings, dataset: Dataset, scenes: Sequence[SceneEntry], prepare: Prepare
    ) -> GeneratorChoice:
        if not settings.model and not are_town(scenes):
            raise BoxplaceError(f"{settings.dataroot}: diffusion needs a model; make one with `boxplace train`")
        model = local_copy(settings.model or TOWN_MODEL)
        folder = painting_folder(model, False if settings.sampling_steps else settings.fast)
        card = read_card(folder)
        refuse_leak(settings.model, card, dataset.catalogue, scenes)
        files, classes, content = [folder.resolve()], card.classes, own_digest(folder)
        if card.exemplar:
            # A target is its own exemplar, so the edited scenes count too.
            wanted = {*dataset.catalogue.donors_for(scenes, settings.bank_scenes), *scenes}
            sources = [scene for scene in dataset.catalogue.donors_for(scenes) if scene in wanted]
            files += prepare(prepare_crops, dataset, sources, "exemplars")
            classes = tuple(name for name in Crops(files[1:]).classes if name in classes)
            content = digest(content, [file.name for file in files[1:]])
            if not classes:
                raise BoxplaceError(f"{dataset.dataroot}: shows no clear {' or '.join(card.classes)} for an exemplar")
        return GeneratorChoice(
            "diffusion",
            dict.fromkeys(classes, 0),
            content,
            tuple(files),
            keeps_look=bool(card.exemplar),
            takes_exemplars=bool(card.exemplar),
            learnt_from=card.scenes,
            follows_heading=card.conditioning not in ("none", "depth", "box-depth"),
        )

    def load(self, settings: AugmentSettings, choice: GeneratorChoice, daylight: Daylight) -> Generator:
        from boxplace.generators.diffusion import Diffusion

        return Diffusion(choice.files, choice.digest, settings.sampling_steps, settings.compile)


# Each imports torch or OpenGL only where it is loaded.
_KINDS: dict[str, _Kind] = {"transplant": _Transplant(), "render": _Render(), "diffusion": _Diffusion()}


def choose_generator(
    settings: AugmentSettings, dataset: Dataset, scenes: Sequence[SceneEntry], prepare: Prepare
) -> GeneratorChoice:
    return _KINDS[settings.chosen_generator].choose(settings, dataset, scenes, prepare)
