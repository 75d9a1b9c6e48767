import pytest

from boxplace.layer_settings import LayeredSettings
from boxplace.layering.making import make_shard, open_layering


@pytest.fixture(scope="session")
def layered():
    def make(store, **values):
        job, opened = open_layering(LayeredSettings(store=store, **values))
        for number in opened.missing():
            make_shard(job, number)
        return opened

    return make


@pytest.fixture(scope="session")
def scenes(layered, tmp_path_factory):
    return layered(tmp_path_factory.mktemp("layered") / "scenes", count=24, width_px=64, height_px=32)
