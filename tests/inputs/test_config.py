import pytest

from boxplace.errors import BoxplaceError
from boxplace.settings import AugmentSettings, Quota, make_settings


@pytest.fixture
def read(tmp_path):
    def run(text):
        (tmp_path / "run.yaml").write_text(text, "utf-8-sig")
        return make_settings(AugmentSettings, {"dataroot": "data", "store": "store"}, tmp_path / "run.yaml")

    return run


def test_values_mean_what_they_look_like(read):
    settings = read("Seed: 010\r\nversion: 1.10\nsplit: no\nGenerator: Render\nmin range-m: 1e1\ntracks: off\nplan: ~")
    assert (settings.seed, settings.version, settings.split, settings.min_range_m) == (10, "1.10", "no", 10)
    assert (settings.generator, settings.tracks, settings.plan) == ("render", False, None)


def test_quotas_can_share_their_settings(read):
    quotas = read("quotas:\n- &a {Heading-Deg: [045, 090], category: Bus}\n- {<<: *a, category: car}").quotas
    assert quotas == tuple(Quota(heading_deg=(45, 90), category=name) for name in ("bus", "car"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("edits: 3\nseed: 1\nEdits: 4", r"edits: is given twice \(lines 1 and 3\)"),
        ("quotas:\n- share: 1\n  share: 2", r"share: is given twice \(lines 2 and 3\)"),
        ("seed: 1\nclasses:\n- car\n- truk", r"did you mean 'truck'\? \(line 4\)"),
        ("quotas:\n- {}\n- {catgory: car}", r"did you mean 'category'\? \(line 3\)"),
        ("\nmax_range_m: nan", r"max_range_m: .*finite.* \(line 2\)"),
        ("edits: 1000000000000", r"edits: .*less than.* \(line 1\)"),
        ("headings: steps\nheading_step_deg: 1e-12", r"heading_step_deg: .* \(line 2\)"),
        ("meshes: ~no-such-user/cars", "no user's home"),
        ("seed: 2020-13-45", "seed: .*integer"),
    ],
)
def test_a_bad_setting_is_named_with_its_line(read, text, message):
    with pytest.raises(BoxplaceError, match=f"run.yaml: .*{message}"):
        read(text)
