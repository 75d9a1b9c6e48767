import numpy as np
import pytest
from PIL import Image

from boxplace.datasets.opening import open_dataset

LABEL = "Car 0 0 0 0 0 0 0 1.5 1.7 4.2 0 1.6 20 0\n"
CALIBRATION = """P2: 700 0 600 45 0 700 180 0 0 0 1 0
R0_rect: 1 0 0 0 1 0 0 0 1
Tr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 -0.3
"""


@pytest.fixture
def opened(tmp_path):
    """One frame, with these files added or replaced."""

    def run(files):
        sweep = np.array([[10, 2, -1.6, 0.5]], "<f4").tobytes()
        usual = {"label_2/000001.txt": LABEL, "calib/000001.txt": CALIBRATION, "velodyne/000001.bin": sweep}
        for name, content in (usual | {"image_2/000001.png": ""} | files).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        Image.new("RGB", (64, 32)).save(tmp_path / "image_2" / "000001.png")
        dataset = open_dataset(tmp_path)
        return dataset.catalogue.scenes[0], dataset.frames(dataset.catalogue.scenes[0])[0]

    return run


@pytest.mark.parametrize(
    "text",
    [
        CALIBRATION.replace("R0_rect:", "R_rect").replace("Tr_velo_to_cam:", "Tr_velo_cam"),
        "\ufeff# Mine\r\n# too\r\n" + CALIBRATION.upper().replace(": ", ":") + "D2: 0 0 0.000000e+00",
    ],
)
def test_the_lidar_is_found_by_any_spelling(opened, text):
    assert opened({"calib/000001.txt": text})[1].points_m == pytest.approx(np.array([[9.7, 2, 0.05]]), abs=1e-6)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("calib/000001.txt", CALIBRATION.replace("Tr_velo", "Tr_lidar"), "has no line for Tr_velo_to_cam"),
        ("calib/000001.txt", CALIBRATION.replace("0 -1 0 0", "0 0 0 0"), "line 3: with R0_rect, this is no rigid"),
        ("calib/000001.txt", CALIBRATION.replace("600", "nan"), "line 1: expected 12 finite"),
        ("calib/000001.txt", CALIBRATION + "D_02: -0.37 0.2 0 0 0", "has lens distortion"),
        ("calib/000001.txt", CALIBRATION + "P2: 1", "line 4: P2 has other numbers in line 1"),
        ("label_2/000001.txt", LABEL * 2, "line 2: repeats the box of line 1"),
        ("image_2/000001.jpg", "", "is of the same frame as 000001.png"),
        ("velodyne/000001.bin", np.array([[10, -2, -1.6, 0.5, 7]] * 4, "<f4").tobytes(), "not rows of x, y, z"),
    ],
    ids=range(8),
)
def test_a_frame_that_would_be_misread_is_skipped_and_named(opened, file, content, message):
    fault = opened({file: content})[1].fault
    assert file in fault and message in fault


@pytest.mark.parametrize("text", ["1", "000001.png\r\n", '"7","000001"', "7;1", "../training/image_2/000001.jpg"])
def test_a_validation_frame_is_held_out_however_its_list_names_it(opened, text):
    assert opened({"ImageSets/val.txt": text})[0].held_out


def test_a_misspelt_class_gets_a_suggestion(opened, caplog):
    assert opened({"label_2/000001.txt": LABEL.replace("Car", "\nTruk")})[1].fault is None
    assert "000001.txt, line 2: no such class 'Truk'" in caplog.text and "did you mean 'truck'" in caplog.text


def test_a_link_that_leads_nowhere_costs_only_its_frame(opened, tmp_path):
    opened({})
    for name in ("label_2/000002.txt", "image_2/000002.png"):
        (tmp_path / name).symlink_to(tmp_path / "gone")
    dataset = open_dataset(tmp_path)
    assert [bool(frame.fault) for frame in dataset.frames(dataset.catalogue.scenes[0])] == [False, True]
