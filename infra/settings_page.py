"""Prints docs/settings.md from the settings' own definitions."""

from boxplace.benchmarking.settings import (
    NightlySettings,
    PaperSettings,
    PlacementSettings,
    SpeedSettings,
    UsefulnessSettings,
)
from boxplace.layer_settings import LayeredSettings, SplitSettings, SplittingSettings, TrainLayersSettings
from boxplace.settings import AugmentSettings, PrepareSettings, Quota, Settings, TrainSettings
from boxplace.suites.settings import SuiteSettings

HEAD = """# Settings

`make docs` writes this page from `boxplace/settings.py`.

A setting has one name: `max_range_m` is a key in a `--config` YAML file and a deployment's parameter, and
`--max-range-m` is its flag. Flags and parameters override the file. Quotas need the file.

| Variable | Meaning |
|---|---|
| `BOXPLACE_HOME` | The folder for prepared data and the default MLflow database; by default the user's cache folder |
| `BOXPLACE_SAM` | A hub id or folder with Segment Anything ViT-B's `model.safetensors`; by default `facebook/sam-vit-base` |
| `BOXPLACE_DEPTH` | For the conditioning `depth` and the `sd2` layer model: a hub id or folder of Depth Anything; by default `depth-anything/Depth-Anything-V2-Small-hf` |
| `BOXPLACE_DATAROOT`, `BOXPLACE_MODEL` | What a deployment uses when it is given no `dataroot` |
| `PREFECT_API_URL`, `MLFLOW_TRACKING_URI` | Running servers, instead of a temporary one and SQLite |
"""  # noqa: E501
SECTIONS: dict[str, type[Settings]] = {
    "Every command that reads a dataroot": PrepareSettings,
    "train": TrainSettings,
    "augment": AugmentSettings,
    "One quota": Quota,
    "suite": SuiteSettings,
    "layers": SplittingSettings,
    "split": SplitSettings,
    "layered-scenes": LayeredSettings,
    "train-layers": TrainLayersSettings,
    "benchmark replace, flip, place and placement": PlacementSettings,
    "benchmark nightly": NightlySettings,
    "benchmark paper": PaperSettings,
    "benchmark usefulness": UsefulnessSettings,
    "benchmark speed": SpeedSettings,
}


def page() -> str:
    lines = [HEAD]
    for title, kind in SECTIONS.items():
        lines += [f"## {title}", "", "| Setting | Default | Meaning |", "|---|---|---|"]
        for name, field in kind.model_fields.items():
            shared = PrepareSettings.model_fields.get(name)
            if kind is PrepareSettings or not shared or shared.description != field.description:
                default = "required" if field.is_required() else "" if field.default in (None, ()) else field.default
                default = ",".join(default) if isinstance(default, list) else default
                lines.append(f"| `{name}` | {default} | {field.description} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    print(page(), end="")
