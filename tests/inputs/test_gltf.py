import json

import numpy as np
import pytest
import trimesh
from PIL import Image

from boxplace.errors import BoxplaceError
from boxplace.rendering.assets import load_gltf


@pytest.fixture
def load(tmp_path):
    """A .gltf whose buffer and texture are files, both beside it and in the folder above."""
    box = trimesh.creation.box([2, 1.5, 4])
    box.visual = trimesh.visual.TextureVisuals(uv=np.zeros((8, 2)), image=Image.new("RGB", (1, 1)))
    files = trimesh.exchange.gltf.export_gltf(trimesh.Scene(box), merge_buffers=True)
    header = json.loads(files.pop("model.gltf"))
    (tmp_path / "car").mkdir()
    for folder in (tmp_path, tmp_path / "car"):
        (folder / "my car.bin").write_bytes(*files.values())
        Image.new("RGB", (4096, 8), "blue").save(folder / "my paint.png")

    def run(buffer="my%20car.bin", image="my%20paint.png", **changes):
        header["buffers"][0]["uri"], header["images"] = buffer, [{"uri": image}]
        (tmp_path / "car" / "a.gltf").write_text(json.dumps(header | changes))
        return load_gltf(tmp_path / "car" / "a.gltf")

    return run


def test_files_with_spaces_in_their_names_are_found(load):
    asset = load()
    texture = asset.parts[0].visual.material.baseColorTexture
    assert asset.mesh.size_m.tolist() == [4, 2, 1.5]
    assert (texture.width, texture.getpixel((0, 0))) == (2048, (0, 0, 255, 255))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"buffer": "../my car.bin"}, "leads out of its folder"),
        ({"image": "%2E%2E/my paint.png"}, "leads out of its folder"),
        ({"image": "/my paint.png"}, "leads out of its folder"),
        ({"image": "lost.png"}, "'lost.png', which is missing"),
        ({"nodes": [{"mesh": 0, "children": [1]}, {"children": [0]}]}, "no tree"),
    ],
)
def test_a_file_that_leads_astray_is_refused(load, change, message):
    with pytest.raises(BoxplaceError, match=f"a.gltf: .*{message}"):
        load(**change)
