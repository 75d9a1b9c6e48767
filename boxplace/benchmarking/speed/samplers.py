"""Our fast sampler against the paper's recipe and tuned stock diffusers: `small` for quality, both models for cost."""

import gc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from boxplace.benchmarking.quality import FORMS, PAPERS, VARIETY, Paint, Trial
from boxplace.benchmarking.speed.mix import seconds_each
from boxplace.benchmarking.speed.rows import Row
from boxplace.benchmarking.speed.search import Sampling, Search
from boxplace.benchmarking.speed.stock import RECIPE, Options, Stock, fastest_options, stock_networks, stock_pipeline
from boxplace.conditioning.example import Crop, Example
from boxplace.models.batching import Batcher
from boxplace.models.card import FAST_FOLDER, TOWN_MODEL, read_card
from boxplace.models.codecs import VaeCodec
from boxplace.models.device import best_device
from boxplace.models.folder import load_model
from boxplace.models.inpainter import Inpainter
from boxplace.models.presets import PRESETS
from boxplace.models.sampler import Solver, sample
from boxplace.models.twin import tiny_vae_like, write_twin
from boxplace.preparing.crops import TRAINED_CLASSES
from boxplace.progress import log
from boxplace.settings import TrainSettings
from boxplace.training.distilling import student_card

MIN_RECIPES, MIN_STOCKS, MAX_GAP_LEVELS = 10, 2, 2
_STUDENT = TOWN_MODEL / FAST_FOLDER
_BARS = {
    "stock": "tuned stock that is as good as the full sampler",
    "stock_by_paper": "tuned stock by the paper's figures",
}


@dataclass(frozen=True)
class Vouched:
    """What `small` has shown to hold its quality. Sizes are shares of the full one."""

    steps: int
    side_shares: tuple[float, ...]
    stocks: Mapping[str, Sampling]  # By bar.

    def stock_sides_px(self, bar: str, full_px: int) -> list[int]:
        sides_px = self.stocks[bar].sides_px
        return [side_px * full_px // max(sides_px) for side_px in sides_px]


def quality_rows(trial: Trial) -> tuple[list[Row], Vouched]:
    """Ours must be as good as the recipe, and as the model's own full sampler, which is the better of the two."""
    teacher, student = (Batcher(load_model(folder).for_painting()) for folder in (TOWN_MODEL, _STUDENT))
    card, search, rows, held = student.model.card, Search(trial, teacher), [], []
    assert card.fast
    full = Solver.of(teacher.model.card)
    for side_px in sorted({*card.fast.passed_sides_px, card.side_px}):
        own = trial.judge(trial.paint(student.paint, side_px), side_px)
        recipe, usual = search.quality(RECIPE, side_px), search.quality(full, side_px)
        these = []
        for name, (title, form) in FORMS.items():
            bounds = [own.bound(name, reference) for reference in (usual, recipe)]
            bound = {"at_least": bounds[0]} if name == VARIETY else {"at_most": min(bounds)}
            detail = f"the recipe {form}, the full sampler {form}".format(
                *(q.figures[name].mean for q in (recipe, usual))
            )
            what = f"`small` at {side_px} px: {title}"
            these.append(Row(f"quality/{side_px}/{name}", what, own.figures[name].mean, form, **bound, detail=detail))
        rows += these
        held += [side_px] * all(row.is_met for row in these)
    bars = {"stock": (full, [*FORMS]), "stock_by_paper": (RECIPE, PAPERS)}
    stocks = {bar: search.cheapest(reference, names, card.fast.sides_px) for bar, (reference, names) in bars.items()}
    return rows, Vouched(card.sampling_steps, tuple({px / card.side_px for px in held} | {1}), stocks)


def agreement_row(crops: Sequence[Crop]) -> Row:
    """Whether this device, in the precision that it paints in, gives the pictures that a CPU does in float32."""
    model = load_model(_STUDENT).cpu()
    examples, seeds = [Example.of(crop, "box-map", model.card.side_px) for crop in crops], range(len(crops))
    plain, own = sample(model, examples, seeds), Batcher(load_model(_STUDENT).for_painting()).paint(examples, seeds)
    gap = np.abs(plain.astype(int) - np.stack(own))[np.stack([example.mask for example in examples])].mean()
    what = "This device's paintings against a CPU's in float32: mean difference in levels"
    return Row("agreement_levels", what, float(gap), "{:.2f}", at_most=MAX_GAP_LEVELS)


@dataclass(frozen=True)
class _Race:
    """One model's timings."""

    name: str
    crops: Sequence[Crop]
    vouched: Vouched
    full_px: int
    batches: Sequence[int]  # For the stock set-up to try. The last is also how many crops are timed at once.
    rounds: int
    may_compile: bool

    def seconds(self, paint: Paint, sides_px: Sequence[int]) -> float:
        return seconds_each(paint, self.crops, sides_px, self.batches[-1], self.rounds)

    def ours_s(self, model: Inpainter, compiled: bool = False) -> float:
        sides_px = [round(share * self.full_px) for share in self.vouched.side_shares]
        return self.seconds(Batcher(model.for_painting(compiled)).paint, sides_px)

    def peers(self, load: Callable[[Options], Stock]) -> dict[str, tuple[float, str]]:
        """Seconds for an edit, and how it was run."""

        def probe_s(options: Options) -> float:
            gc.collect()
            return self.seconds(load(options)(Solver(2)), [self.full_px])

        log.info(f"Timing the recipe on {self.name}")
        plain = load(Options())
        seconds_each(plain(replace(RECIPE, steps=1)), self.crops, [self.full_px], 1, 1)
        peers = {
            "recipe": (seconds_each(plain(RECIPE), self.crops, [self.full_px], 1, self.rounds - 1), f"{Options()}")
        }
        del plain
        tuned = load(options := fastest_options(probe_s, self.batches, self.may_compile))
        for bar, stock in self.vouched.stocks.items():
            sides_px = self.vouched.stock_sides_px(bar, self.full_px)
            how = f"{stock.solver} at {_sizes(sides_px)}, {options}; on `small`: {stock.quality}"
            peers[bar] = self.seconds(tuned(stock.solver), sides_px), how
        return peers

    def rows(self, key: str, peers: Mapping[str, tuple[float, str]], model: Callable[[], Inpainter]) -> list[Row]:
        log.info(f"Timing our sampler on {self.name}")
        spent_s = {"not compiled": self.ours_s(model())}
        spent_s |= {"with `--compile`": self.ours_s(model(), True)} if self.may_compile else {}
        own_s, sizes = (
            min(spent_s.values()),
            _sizes([round(share * self.full_px) for share in self.vouched.side_shares]),
        )
        ways = ", ".join(f"{_each(one_s)} {way}" for way, one_s in spent_s.items())
        detail = f"steps: {self.vouched.steps}, at {sizes}; {ways}"
        rows = [Row(f"{key}/edits_per_second", f"{self.name}: edits a second", 1 / own_s, "{:.3g}", detail=detail)]
        for peer, (peer_s, how) in peers.items():
            what, least = (
                f"{self.name} against {_BARS.get(peer, 'the recipe')}",
                MIN_STOCKS if peer in _BARS else MIN_RECIPES,
            )
            rows.append(Row(f"{key}/{peer}", what, peer_s / own_s, "{:.1f}x", least, detail=f"{_each(peer_s)}: {how}"))
        return rows


def small_rows(crops: Sequence[Crop], vouched: Vouched, is_full: bool) -> list[Row]:
    batches = (2,) if not is_full else (8, 32) if best_device().type == "cpu" else (32, 256)
    race = _Race("`small`", crops, vouched, read_card(TOWN_MODEL).side_px, batches, 5 if is_full else 2, is_full)
    return race.rows("small", race.peers(partial(stock_networks, TOWN_MODEL)), partial(load_model, _STUDENT))


def twin_rows(crops: Sequence[Crop], vouched: Vouched, work: Path, is_full: bool) -> list[Row]:
    if not (base := work / ("twin" if is_full else "tiny-twin")).exists():
        log.info(f"Writing the twin to {base}")
        write_twin(base, tiny=not is_full)
    settings = TrainSettings(dataroot=work, model=work, preset="sd2", base=str(base))

    def student(steps: int | None = vouched.steps) -> Inpainter:
        gc.collect()
        model = PRESETS["sd2"].build(TRAINED_CLASSES, settings)
        model.card = student_card(model.card, "", steps)
        return model.to(best_device(), memory_format=torch.channels_last)  # type: ignore[call-overload, no-any-return]

    model, is_cpu = student(None), best_device().type == "cpu"
    name, batches = "The `sd2` twin (random weights: cost only)", (1,) if is_cpu else (8, 32)
    race = _Race(name, crops, vouched, model.card.side_px, batches, 2, is_full and not is_cpu)
    # What `small` cannot vouch for.
    own_s = {("preset_steps", f"the preset's {model.card.sampling_steps} steps"): race.ours_s(model)}
    model.codec = VaeCodec(tiny_vae_like(model.codec.vae)).to(best_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
    own_s["preset_steps_tiny_vae", f"{model.card.sampling_steps} steps and a tiny VAE"] = race.ours_s(model)
    model.card = student_card(model.card, "", vouched.steps)
    own_s["tiny_vae", "a tiny VAE"] = race.ours_s(model)
    del model
    peers = race.peers(partial(stock_pipeline, base))
    return race.rows("twin", peers, student) + [
        Row(
            f"twin/{key}",
            f"{name} with {how}, against the recipe",
            peers["recipe"][0] / s,
            "{:.1f}x",
            detail=f"{_each(s)}; {peers['stock'][0] / s:.1f}x {_BARS['stock']}",
        )
        for (key, how), s in own_s.items()
    ]


def _sizes(sides_px: Sequence[int]) -> str:
    return f"{', '.join(map(str, sorted(sides_px)))} px"


def _each(seconds: float) -> str:
    return f"{seconds:,.1f} s" if seconds >= 1 else f"{1000 * seconds:.1f} ms"
