"""Past a limit, a refusal takes little memory and time. One capped process tries all the files."""

import json
import struct
import subprocess
import sys
import zlib

import pytest

READERS = """
import json, resource, sys, time
from pathlib import Path
import numpy as np
from boxplace.datasets.catalogue import Catalogue
from boxplace.datasets.kitti.files import read_labels
from boxplace.datasets.nuscenes.columns import read_pieces
from boxplace.datasets.nuscenes.maps import cut_roads
from boxplace.datasets.nuscenes.tables import Row
from boxplace.datasets.pictures import opened_picture
from boxplace.errors import BoxplaceError
from boxplace.planning.plan_file import read_plan
from boxplace.rendering.assets import load_gltf
from boxplace.scoring.results import read_results
from boxplace.config import read_config

def picture(path):
    with opened_picture(path) as image:
        image.load()

readers = {
    "plan": lambda path: read_plan(path, Catalogue(version="", scenes=(), attributes=())),
    "map": lambda path: list(cut_roads(path, [np.zeros((1, 3))])),
    "table": lambda path: list(read_pieces(path, Row)),
    "config": read_config, "mesh": load_gltf, "results": read_results, "label": read_labels, "picture": picture,
}
mapped_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped_bytes + 200 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 15,) * 2)
for path in Path(sys.argv[1]).iterdir():
    try:
        readers[path.name.split("-")[0]](path)
    except BoxplaceError as error:
        print(json.dumps([path.name, str(error)]))
"""


def png(width_px, height_px):
    """Its header, and no pixels."""
    chunks = (b"IHDR" + struct.pack(">IIBBBBB", width_px, height_px, 8, 0, 0, 0, 0), b"IDAT")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def gltf(corners=3, nodes=({"mesh": 0},), **more):
    accessors = [{"count": corners, "type": "VEC3", "componentType": 5126}]
    meshes = [{"primitives": [{"attributes": {"POSITION": 0}} | ({"material": 0} if more else {})]}]
    scenes = [{"nodes": [0]}]
    return json.dumps(
        {"bufferViews": [], "accessors": accessors, "meshes": meshes, "nodes": nodes, "scenes": scenes} | more
    )


def laughs(template):
    return "a0: &a0 {x: y}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {template % ', '.join([f'*a{n}'] * 9)}\n" for n in range(15)
    )


DEEP = "[" * 10**6 + "]" * 10**6
LANE = {"start_pose": [0, 0, 0], "shape": "LSL", "radius": 9, "segment_length": [1e5] * 3}
TEXTURED = {"materials": [{"emissiveTexture": {"index": 0}}], "textures": [{"source": 0}]}
# By file: its content, or its size as a file of holes, and what the refusal says.
FILES = {
    "plan-bytes.csv": (10**9, "limit of 500 MB"),
    "plan-line.csv": (4 * 10**8, "line 1: longer than the limit"),
    "plan-rows.csv": ("sample,category,x_m,y_m,yaw_deg\n" + "a\n" * 2_000_000, "limit of 2,000,000 lines"),
    "config-bytes.yaml": (10**9, "limit of 200 kB"),
    "config-depth.yaml": ("a: " + "[" * 21 + "]" * 21, "limit of 20 levels"),
    "config-abyss.yaml": ("a:\n" + "- " * 90_000, "limit of 20 levels"),
    "config-circle.yaml": ("a: &a {<<: *a}", "limit of 20 levels"),
    "config-aliases.yaml": (laughs("[%s]"), "aliases are written out"),
    "config-merges.yaml": (laughs("{<<: [%s]}"), "aliases are written out"),
    "picture-large.png": (png(9000, 9000), "limit of 70 megapixels"),
    "picture-vast.png": (png(10**5, 10**5), "limit of 70 megapixels"),
    "map-vast.png": (png(10**5, 10**5), "limit of 2,500 megapixels"),
    "map-lanes.json": (
        json.dumps({"node": [], "polygon": [], "drivable_area": [], "arcline_path_3": {"a": [LANE] * 1000}}),
        "limit of 10,000 km",
    ),
    "mesh-bytes.glb": (10**9, "limit of 500,000,000 bytes"),
    "mesh-zeros.gltf": (gltf(10**12), "once unpacked"),
    "mesh-copies.gltf": (gltf(3 * 10**6, [{"mesh": 0}] * 999), "limit of 5,000,000 triangles"),
    "mesh-nodes.gltf": (gltf(3, [{"mesh": 0}] * 10_001), "limit of 10,000 nodes"),
    "mesh-depth.gltf": (gltf(3, [*({"children": [n + 1]} for n in range(999)), {}]), "limit of 100 levels"),
    "mesh-texture.gltf": (gltf(images=[{"uri": "picture-large.png"}], **TEXTURED), "limit of 70 megapixels"),
    "mesh-json.gltf": (f'{{"extras": {DEEP}}}', "RecursionError"),
    "table-depth.json": (f'[{{"token": "a", "more": {DEEP}}}]', "nested too deeply"),
    "results-depth.json": (f'{{"results": {{"a": {DEEP}}}}}', "nested too deeply"),
    "results-bytes.json": (3 * 10**9, "limit of 2 GB"),
    "label-bytes.txt": (10**9, "limit of 10 MB"),
}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("only Linux enforces a cap on memory")
    folder = tmp_path_factory.mktemp("limits")
    for name, (content, _) in FILES.items():
        with (folder / name).open("wb") as file:
            if isinstance(content, int):
                file.truncate(content)
            else:
                file.write(content.encode() if isinstance(content, str) else content)
    done = subprocess.run([sys.executable, "-c", READERS, folder], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return dict(map(json.loads, done.stdout.splitlines()))


@pytest.mark.parametrize("name", FILES)
def test_a_file_past_a_limit_is_refused_at_once(refusals, name):
    assert name in refusals[name] and FILES[name][1] in refusals[name]
