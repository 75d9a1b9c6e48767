from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from boxplace.datasets.catalogue import Catalogue, SceneEntry
from boxplace.edits.types import Slot, Spot
from boxplace.errors import BoxplaceError
from boxplace.planning.plan_file import read_plan

SCENE = SceneEntry(number=0, name="s", samples=("ab12",), splits=(), held_out=False, location="")
CATALOGUE = Catalogue(version="v", scenes=(SCENE,), attributes=())
HEADER = "sample,action,category,x_m,y_m,yaw_deg"
ROW = "ab12,insert,car,14.5,-3.5,90"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("plans") / "plan.csv"

    def run(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return [slot for _, slot in read_plan(path, CATALOGUE)]

    return run


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}\n{ROW}",
        f"\ufeff{HEADER}\r\n\r\n{ROW}\r\n,,,,,\r\n",
        f"My plan, for Monday\n\n{HEADER}\n# the hard one\n{ROW}\n",
        "sep=;\nSample;Action;Category;X (m);Y (m);Yaw deg\nAB12;Insert;Car;14,5;-3,5;90\n",
        f"{HEADER}\n{ROW}".replace(",", "\t"),
        f"{HEADER}\rab12,insert,car,14.5 m,-3.5m,90°\r",
        f"{HEADER}\n{ROW}".replace(",", " , "),
        '"yaw_deg","x_m","y_m","category","sample","notes"\n"90","14,5","-3.5","vehicle.car","ab12","a, b"\n',
    ],
)
def test_a_plan_as_people_save_it_gives_the_clean_result(read, text):
    expected = Slot("edit-000000", "car", tolerance_deg=3, spot=Spot("ab12", 14.5, -3.5, 90))
    assert [replace(slot, line=0) for slot in read(text)] == [expected]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        (HEADER, "no rows"),
        (f"{HEADER}\n{ROW}".encode("utf-16"), "not UTF-8"),
        (f"{HEADER}\n{ROW}".replace("yaw_deg", "yaw_dg"), "line 1: .*did you mean 'yaw_deg'"),
        (f"{HEADER}\n\n{ROW}".replace("car", "truk"), "line 3: .*did you mean 'truck'"),
        (f"{HEADER}\n{ROW}".replace("14.5", "nan"), "line 2: x_m 'nan'"),
        (f"{HEADER}\n{ROW}".replace("14.5", "145 cm"), "line 2: x_m '145 cm'"),
        (f"{HEADER}\n{ROW}".replace("14.5", ""), "line 2: x_m is empty"),
        (f"{HEADER}\n{ROW}".replace("14.5", "14,5"), "line 2: has more cells"),
        (f"{HEADER}\n{ROW}".replace("ab12", "zz"), "line 2: v has no sample 'zz'"),
        (f"{HEADER}\n{ROW}".replace("insert", "remov"), "line 2: action 'remov'.*did you mean 'remove'"),
        (f"{HEADER}\n{ROW}".replace("insert", "flip"), "line 2: target is empty, and flip needs it"),
        (f"{HEADER},target\n{ROW},t", "line 2: insert takes no target"),
        (f"{HEADER},target\n{ROW},t".replace("insert", "remove"), "line 2: remove takes no x_m"),
        (f"{HEADER},track\n{ROW},t\n{ROW},t", "line 3: its track, from line 2, already has a row"),
        (f"{HEADER},track\n{ROW},t\n{ROW.replace('car', 'bus')},t", "line 3: has another category"),
        (f"{HEADER}\n{ROW}\n{ROW}", "line 3: repeats line 2"),
        (f"{HEADER},length_m\n{ROW},450", "line 2: length_m '450'"),
        (f"{HEADER},height_m\n{ROW},15", "line 2: height_m '15'"),
        (f"{HEADER},variant\n{ROW},../up", "line 2: variant"),
    ],
)
def test_a_bad_plan_is_named_with_its_line_and_cause(read, text, message):
    with pytest.raises(BoxplaceError, match=f"plan.csv.*{message}"):
        read(text)


@given(st.text(',;"\n\r\t -.0e9abcr\0', max_size=40))
def test_any_text_gives_slots_or_a_clear_error(read, tail):
    try:
        assert read(f"{HEADER}\n{ROW}\n{tail}")[0].spot.x_m == 14.5
    except BoxplaceError as error:
        assert "plan.csv" in str(error)
