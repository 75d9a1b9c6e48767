import os
import time

import pytest
from PIL import Image

from boxplace import files
from boxplace.destinations import new_picture, refuse_inside
from boxplace.errors import BoxplaceError


def test_a_digest_is_remembered_only_for_settled_files_and_only_until_they_are_touched(tmp_path, monkeypatch):
    path, reads, sha256 = tmp_path / "table.json", [], files._sha256
    path.write_text("one")
    expected = files.digest_files([path])
    monkeypatch.setattr(files, "_sha256", lambda path: reads.append(path) or sha256(path))
    monkeypatch.setattr(files, "SETTLED_NS", 10**12)
    assert [files.remembered_digest([path]) for _ in range(2)] == [expected] * 2 and len(reads) == 2
    monkeypatch.setattr(files, "SETTLED_NS", -(10**9))
    assert [files.remembered_digest([path]) for _ in range(2)] == [expected] * 2 and len(reads) == 3

    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        time.sleep(0.01)
        path.write_text("two")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert files.remembered_digest([path]) == files.digest_files([path]) != expected


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_a_picture_replaces_only_one_of_ours(tmp_path, name):
    (source := tmp_path / "source").mkdir()
    for _ in range(2):
        new_picture(tmp_path / name, source)(Image.new("RGB", (8, 8)))
    Image.new("RGB", (8, 8)).save(tmp_path / name)
    with pytest.raises(BoxplaceError, match="already exists"):
        new_picture(tmp_path / name, source)


@pytest.mark.parametrize("link", ["samples", "samples/CAM_FRONT"])
def test_what_a_link_in_the_source_leads_to_is_the_source_too(tmp_path, link):
    (disk := tmp_path / "disk").mkdir()
    (path := tmp_path / "source" / link).parent.mkdir(parents=True)
    path.symlink_to(disk)
    (tmp_path / "alias").symlink_to(tmp_path / "source")
    for destination in (disk / "out", tmp_path / "alias" / "out"):
        with pytest.raises(BoxplaceError, match="inside the source"):
            refuse_inside(destination, tmp_path / "source")
    refuse_inside(tmp_path / "out", tmp_path / "source")
