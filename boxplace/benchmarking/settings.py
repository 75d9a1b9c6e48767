"""The benchmarks' settings."""

from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator, Field

from boxplace.settings import GeneratorName, LocalPath, PathOrUrl, PrepareSettings, Settings, split_commas

Task = Literal["replace", "flip", "place"]
Part = Literal["samplers", "twin", "training", "pipeline", "tables", "commands"]
TASKS: tuple[Task, ...] = get_args(Task)


class CaseSettings(PrepareSettings):
    split: str | None = None
    """An official split or one from splits.json; by default the validation scenes."""
    cases: int = Field(200, ge=8, le=100_000)
    """The most cases in each task; the paper has 5,000."""
    seeds: int = Field(3, ge=2, le=20)
    """How often each case is painted."""
    judge: LocalPath | None = None
    """A judge's file; by default one is trained on the real vehicles, or on the town the shipped one."""


class GeneratorSettings(CaseSettings):
    tasks: Annotated[list[Task], BeforeValidator(split_commas)] = Field(list(TASKS), min_length=1)
    """Separated by commas."""
    generator: GeneratorName | None = None
    """What paints; by default transplant, or diffusion with --model."""
    model: PathOrUrl | None = None
    """For diffusion: a model folder, its URL or a registry URI; on the town, the shipped model by default."""
    fast: bool | None = None
    """For diffusion: use the model's distilled sampler; by default if that has passed its quality check."""
    sampling_steps: int | None = Field(None, ge=1, le=1000)
    """For diffusion: denoising steps of the full sampler, instead of the model's own or its fast sampler."""


class PlacementSettings(GeneratorSettings):
    out: LocalPath | None = None
    """A new folder for the figures and the pictures, which also go to MLflow."""
    for_detector: bool = False
    """Also write every picture into OUT/dataroot, for your own detector to judge."""


class NightlySettings(GeneratorSettings):
    generator: GeneratorName | None = "diffusion"
    """What paints."""
    cases: int = Field(48, ge=8, le=100_000)
    """The most cases in each task."""
    device: Literal["cpu", "cuda"] = "cpu"
    """Where it runs, whatever else the machine has."""


class PaperSettings(CaseSettings):
    out: LocalPath
    """The folder for the models and the table. The same command again resumes it."""
    preset: Literal["small", "sd2"] = "small"
    """The model that is trained for each row."""
    base: str | None = None
    """For sd2: the hub id or folder of Stable Diffusion 2 inpainting."""
    steps: int = Field(1500, ge=1)
    """Training steps, the same for each row."""


class SpeedSettings(Settings):
    dataroot: LocalPath
    """A recorded dataset, for the sizes of its crops and its JPEG files. It is only read."""
    version: str | None = None
    """The folder of tables, where the dataroot has several."""
    parts: Annotated[list[Part], BeforeValidator(split_commas)] = Field(list(get_args(Part)), min_length=1)
    """What to measure, separated by commas. The twin needs the samplers' results, so it runs those too."""
    scale: float = Field(1.0, gt=0, le=100)
    """Scales the work. Below 1 the twin is tiny and nothing is compiled, which only shows that it all runs."""
    work: LocalPath | None = None
    """The folder that keeps what is made up for the benchmark, about 9 GB; by default BOXPLACE_HOME/speed."""


class UsefulnessSettings(PrepareSettings):
    out: LocalPath
    """The folder for the diffusion model, the figures and the pictures. The same command again reuses the model."""
    additions: int = Field(300, ge=8, le=100_000)
    """How many cars each generator is asked for."""
    seeds: int = Field(3, ge=2, le=20)
    """How often each heading model is trained."""
    steps: int = Field(600, ge=1)
    """Training steps of each heading model."""
    diffusion_steps: int = Field(1500, ge=1)
    """Training steps of the small diffusion model."""
