import os
import time

from boxplace import files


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
