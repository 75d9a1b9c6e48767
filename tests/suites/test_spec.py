import pytest

from boxplace.errors import BoxplaceError
from boxplace.suites.factors import FACTORS
from boxplace.suites.settings import BUILT_IN
from boxplace.suites.spec import Spec, read_spec


def typed(tmp_path, text):
    (path := tmp_path / "mine.yaml").write_text(text, "utf-8-sig")
    return read_spec(str(path))


def test_each_factor_has_a_built_in_spec():
    assert sorted(read_spec(name.upper().replace("-", "_")).factor for name in BUILT_IN) == sorted(FACTORS)
    with pytest.raises(BoxplaceError, match="did you mean 'heading-sweep'"):
        read_spec("heading-swep")


def test_a_spec_is_read_as_people_type_it(tmp_path):
    text = "Factor: Heading\r\nLEVELS: 000, 045°, -90 deg\r\nRange m: [30 m, 12]\r\nper-frame: 2\r\nclasses: Bus\r\n"
    assert typed(tmp_path, text) == Spec(
        factor="heading", levels=[0, 45, 270], range_m=[12, 30], per_frame=2, classes=["bus"]
    )
    assert typed(tmp_path, "factor: heading\nlevels: [010, 045]").levels == (10, 45)
    driving = typed(tmp_path, "factor: cut-in\nlevels: 0, 1\nspeed_m_s: 7 m/s\nrange_m: 12 to 30")
    assert (driving.speed_m_s, driving.range_m) == (7, (12, 30))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("factor: heading\nlevel: [0, 90]", "level: no such setting; did you mean 'levels'"),
        ("factor: headng\nlevels: [0, 90]", "did you mean 'heading'"),
        ("levels: [0, 90]", "factor: Field required"),
        ("factor: heading\nlevels: [0, 360]", "has 0 twice"),
        ("factor: heading\nlevels: [0, left]", "'left' is no number"),
        ("factor: range\nlevels: [10, 60]", "60 is not between 6 and 49"),
        ("factor: range\nlevels: [10, 20]\nrange_m: [9, 20]", "range_m: the levels already say that"),
        ("factor: occlusion\nlevels: [0, 0.5]", "are percent"),
        ("factor: cut in\nlevels: [0, 2]", "needs a speed_m_s"),
        ("factor: class\nlevels: [car, bicycle]", "two-wheelers are scored only nearby"),
        ("factor: heading\nlevels: [0, 90]\nhistory: 3", "history: Input should be greater than or equal to 4"),
        ("factor: [", "not YAML"),
        ("factor: heading\nlevels: [0, 90]\nLevels: [0, 45]", r"levels: is given twice \(lines 2 and 3\)"),
        ("factor: heading\n\nlevels: [0, .nan]", r"'.nan' is no number \(line 3\)"),
        ("factor: heading\nlevels: [0, 90]\nclasses: [Truk]", r"did you mean 'truck'\? \(line 3\)"),
    ],
)
def test_a_bad_spec_names_the_file_and_the_cause(tmp_path, text, message):
    with pytest.raises(BoxplaceError, match=f"mine.yaml: .*{message}"):
        typed(tmp_path, text)
