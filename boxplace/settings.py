"""Every setting, defined once. The command line's flags, the flows' parameters and the docs' tables come from here."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from boxplace.config import Config
from boxplace.errors import BoxplaceError, suggest
from boxplace.locations import Location, located

VehicleClass = Literal["car", "truck", "bus", "trailer", "construction_vehicle", "motorcycle", "bicycle"]
VEHICLE_CLASSES: tuple[str, ...] = get_args(VehicleClass)
TWO_WHEELERS = ("motorcycle", "bicycle")
Conditioning = Literal[
    "box-map", "none", "depth", "box-depth", "corner-tokens", "pose-tokens", "six-channels", "visible-faces"
]
GeneratorName = Literal["transplant", "render", "diffusion"]
REGISTRY_SCHEME = "models:"
MAX_EDITS = 5_000_000
MAX_RANGE_M = 70.0
MIN_SIZE_M, MAX_SIZE_LWH_M = 0.2, (30.0, 8.0, 8.0)
_CHOICES = ("generator", "headings", "classes", "category", "preset", "conditioning", "tasks", "parts", "device")


def split_commas(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def _local(path: Path) -> Path:
    if path.parts and path.parts[0].endswith(":"):
        raise ValueError("is a URL; name a folder, on a shared file system for a cluster")
    if "\0" in str(path):
        raise ValueError("is no file name")
    try:
        return path.expanduser()
    except RuntimeError:
        raise ValueError(f"{path.parts[0]} is no user's home") from None


def _place(name: Any) -> Location:
    if not isinstance(name, str | Path) and not hasattr(name, "fs"):
        raise ValueError("is no folder or URL")
    try:
        place = located(name)
    except (BoxplaceError, RuntimeError) as error:
        raise ValueError(str(error)) from None
    return _local(place) if isinstance(place, Path) and place.parts[:1] != (REGISTRY_SCHEME,) else place


def _rising(span: tuple[float, float]) -> tuple[float, float]:
    if span[0] > span[1]:
        raise ValueError("the lower bound comes first")
    return span


LocalPath = Annotated[Path, AfterValidator(_local)]
PathOrUrl = Annotated[
    Location, PlainValidator(_place), PlainSerializer(str, when_used="json"), WithJsonSchema({"type": "string"})
]
Names = Annotated[list[str], BeforeValidator(split_commas)]
Heading = Annotated[float, Field(ge=-720, le=720)]
Range = Annotated[float, Field(ge=0, le=MAX_RANGE_M)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @field_validator(*_CHOICES, mode="before", check_fields=False)
    @classmethod
    def _in_any_case(cls, value: Any) -> Any:
        if isinstance(value, list):
            return [word.lower() if isinstance(word, str) else word for word in value]
        return value.lower() if isinstance(value, str) else value


class Quota(Settings):
    share: float = Field(1.0, gt=0, le=1e9)
    """Its weight among the quotas."""
    category: VehicleClass | None = None
    """The class; by default the run's mix."""
    heading_deg: Annotated[tuple[Heading, Heading], AfterValidator(_rising)] | None = None
    """From and to, in the ego frame, such as [150, 210]; by default as `headings` says."""
    range_m: Annotated[tuple[Range, Range], AfterValidator(_rising)] | None = None
    """From and to; by default the run's."""


class WorkerSettings(Settings):
    workers: int | None = Field(None, ge=1, le=512)
    """Local Dask workers; by default one per GPU, or one per core up to 4."""
    scheduler: str | None = None
    """The address of a running Dask scheduler, instead of local workers."""

    @model_validator(mode="after")
    def _one_cluster(self) -> Self:
        if self.workers and self.scheduler:
            raise ValueError("give workers or scheduler, not both")
        return self


class SelectionSettings(WorkerSettings):
    version: str | None = None
    """The folder of tables, where the dataroot has several."""
    split: str | None = None
    """An official split or one from splits.json; by default all but validation and test scenes."""
    scenes: Names | None = None
    """Scene names, separated by commas, instead of a split."""

    @model_validator(mode="after")
    def _one_selection(self) -> Self:
        if self.split and self.scenes:
            raise ValueError("give split or scenes, not both")
        return self


class BankSettings(SelectionSettings):
    bank_scenes: int = Field(100, ge=1)
    """The most scenes to cut donors from and to train the heading checker on, spread over the dataset."""


class SourceSettings(SelectionSettings):
    dataroot: LocalPath
    """The source dataset. It is only read."""


class PrepareSettings(BankSettings, SourceSettings):
    pass


class LoopSettings(Settings):
    model: PathOrUrl
    """The model folder or URL to write. The same command again resumes it."""
    preset: Literal["small", "sd2"] = "small"
    """small trains on a CPU; sd2 is the paper's model."""
    base: str | None = None
    """For sd2: the hub id or folder of Stable Diffusion 2 inpainting."""
    gpus: int = Field(1, ge=1, le=64)
    """How many of this machine's GPUs share each batch; with none, as many processes on the CPU."""
    batch: int | None = Field(None, ge=1, le=4096)
    """Examples in a step, over all GPUs; by default the preset's."""
    previews: int = Field(8, ge=0, le=64)
    """How many samples to paint for MLflow at each checkpoint."""
    checkpoint_minutes: float = Field(5.0, gt=0)
    """The training time between checkpoints, which is the most that a stopped run loses."""
    seed: int = Field(0, ge=0)
    """Seeds the weights, the order of the data and the noise."""


class TrainSettings(LoopSettings, PrepareSettings):
    conditioning: Conditioning = "box-map"
    """What tells the model the pose."""
    exemplar: bool = False
    """A picture of a vehicle takes the prompt's place, which keeps one look across cameras and along a track."""
    exemplar_encoder: str = "facebook/dinov2-small"
    """For sd2: the hub id or folder of the DINO model that reads the exemplar."""
    minutes: float | None = Field(None, gt=0)
    """Stop after this much training; preparing and distilling are not counted."""
    steps: int | None = Field(None, ge=1)
    """Stop after this many steps; with no limit given, the preset's length."""
    distil_steps: int | None = Field(None, ge=0)
    """Steps of distilling a fast sampler, or 0 for none; by default half of small's steps, a fifth of sd2's."""
    fast_steps: int | None = Field(None, ge=1, le=8)
    """The fast sampler's denoising steps; by default 1 for small and 4 for sd2."""
    fast_vae: str | None = None
    """For sd2: the hub id or folder of a tiny VAE for the fast sampler, such as madebyollin/taesd."""


class RenderSettings(Settings):
    meshes: LocalPath | None = None
    """For render: a folder with glTF files in a folder per class, instead of the built-in vehicles."""
    repaint: bool = False
    """For render: texture each vehicle with a pretrained depth ControlNet."""
    repaint_base: str = "stable-diffusion-v1-5/stable-diffusion-v1-5"
    """The hub id or folder of the Stable Diffusion model that repaints."""
    repaint_controlnet: str = "lllyasviel/control_v11f1p_sd15_depth"
    """The hub id or folder of its depth ControlNet."""


class AugmentSettings(RenderSettings, PrepareSettings):
    store: PathOrUrl
    """The Zarr store to write: a folder or a URL. The same command again resumes it."""
    edits: int = Field(100, ge=1, le=MAX_EDITS)
    """How many accepted edits to make."""
    seed: int = Field(0, ge=0)
    """Seeds places, sizes and looks."""
    plan: LocalPath | None = None
    """A CSV file of edits to make, instead of sampled ones."""
    tracks: bool | None = None
    """Each new vehicle stays through its scene; by default only where the source has its sweeps."""
    moving_share: float = Field(0.5, ge=0, le=1)
    """The share of sampled tracks that look for a way to drive along the road."""
    generator: GeneratorName | None = None
    """What paints the vehicles; by default transplant, or the one that --model, --meshes or --repaint is for."""
    model: PathOrUrl | None = None
    """For diffusion: a model folder, its URL, or models:/NAME/latest; on the town, the shipped one by default."""
    fast: bool | None = None
    """For diffusion: use the model's distilled sampler; by default if that has passed its quality check."""
    sampling_steps: int | None = Field(None, ge=1, le=1000)
    """For diffusion: denoising steps of the full sampler, instead of the model's own or its fast sampler."""
    compile: bool = False
    """For diffusion: compile the model first, which takes minutes in each worker and pays in a long run."""
    layer_model: PathOrUrl | None = None
    """For reveal and complete_donors: a layer model's folder, URL or registry URI; on the town, the shipped one."""
    reveal: bool | None = None
    """The layer model paints a vehicle that a removed one hid; by default only on the town."""
    complete_donors: bool = False
    """For transplant: also take partly hidden vehicles as donors, completed by the layer model."""
    classes: Annotated[list[VehicleClass], BeforeValidator(split_commas)] | None = None
    """Classes to place, in equal shares; by default all that the generator makes, as often as in the data or bank."""
    headings: Literal["road", "uniform", "steps"] = "road"
    """Along the road, uniform, or in fixed steps from the ego heading."""
    heading_step_deg: float = Field(45.0, ge=0.01, le=360)
    """The step, for headings in steps."""
    min_range_m: Range = 6.0
    """The nearest distance from the ego vehicle."""
    max_range_m: Range = 40.0
    """The farthest."""
    max_per_frame: int = Field(8, ge=1)
    """The most sampled vehicles in one frame."""
    hidden_share: float = Field(0.35, ge=0, le=1)
    """The share of sampled vehicles that look for a spot partly behind something."""
    two_camera_share: float = Field(0.15, ge=0, le=1)
    """The share that look for a spot that two cameras see, where the generator can paint one."""
    min_visible_share: float = Field(0.4, gt=0, le=1)
    """How much of a new vehicle must show."""
    attempts: int = Field(2000, ge=1, le=100_000)
    """Draws for one edit before it counts as a shortfall."""
    quotas: tuple[Quota, ...] = ()
    """Shares of the edits by class, heading and range."""
    dry_run: bool = False
    """Print the plan's coverage and the expected time and disk space; write no store."""
    export: LocalPath | None = None
    """Also export the store to this folder, once it has passed the gate."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.min_range_m > self.max_range_m:
            raise ValueError("min_range_m is above max_range_m")
        if self.plan and (unused := sorted(self.model_fields_set & _SAMPLING_ONLY)):
            raise ValueError(f"a plan says where each vehicle goes, so leave out {', '.join(unused)}")
        if self.fast and self.sampling_steps:
            raise ValueError("the fast sampler has its own steps, so give fast or sampling_steps, not both")
        for name, owner in _OWNERS.items():
            if getattr(self, name) and owner != self.chosen_generator:
                raise ValueError(f"{name} is for the generator {owner}, not {self.chosen_generator}")
        return self

    @property
    def chosen_generator(self) -> str:
        return self.generator or next((owner for name, owner in _OWNERS.items() if getattr(self, name)), "transplant")

    def identity(self) -> dict[str, Any]:
        """The settings that decide what a store holds. Inputs count by their content, not by their path."""
        elsewhere = {
            "dataroot",
            "version",
            "split",
            "scenes",
            "plan",
            "model",
            "fast",
            "compile",
            "meshes",
            "generator",
            "layer_model",
            "reveal",
            "complete_donors",
        }
        return self.model_dump(mode="json", exclude=elsewhere | {"store", "workers", "scheduler", "dry_run", "export"})


_OWNERS = {
    **dict.fromkeys(("model", "fast", "sampling_steps", "compile"), "diffusion"),
    **dict.fromkeys(("meshes", "repaint"), "render"),
    "complete_donors": "transplant",
}
_SAMPLING_ONLY = {
    "split",
    "scenes",
    "edits",
    "classes",
    "headings",
    "heading_step_deg",
    "min_range_m",
    "max_range_m",
    "max_per_frame",
    "hidden_share",
    "moving_share",
    "two_camera_share",
    "quotas",
}


def make_settings[S: Settings](kind: type[S], values: dict[str, Any], config: Path | None = None) -> S:
    """Checks the values, which override those in the config file."""
    file = Config(config) if config else None
    try:
        return kind.model_validate((file.values if file else {}) | values)
    except ValidationError as error:
        # A misspelt name is the cause of a missing one.
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    keys, cause = [str(part) for part in problem["loc"]], problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        cause = f"no such setting; {suggest(keys[-1], (Quota if len(keys) > 1 else kind).model_fields)}"
    elif problem["type"] == "literal_error" and isinstance(word := problem["input"], str):
        cause = f"'{word}' is unknown; {suggest(word, re.findall(r"'(.*?)'", problem['ctx']['expected']))}"
    message = ": ".join(filter(None, [".".join(keys), cause]))
    if file and (not values or (keys and keys[0] in file.values.keys() - values.keys())):
        raise file.error(keys, message)
    raise BoxplaceError(message)
