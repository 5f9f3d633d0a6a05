import errno
import io
import itertools
import os

import pytest

from trustfuse.core.errors import UserError
from trustfuse.core.hashing import digest_bytes
from trustfuse.core.samples import Source
from trustfuse.data import digests, sources
from trustfuse.data.digests import Digester
from trustfuse.data.media.images import read_image


@pytest.fixture
def reads(monkeypatch):
    opened, original = [], digests._read_digest
    monkeypatch.setattr(digests, "_read_digest", lambda at: opened.append(at) or original(at))
    return opened


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(sources, "FIRST_WAIT_SECONDS", 0)


def digest_of(location, memory=None):
    return Digester(memory).inputs([(Source(str(location)),)])


def test_a_file_is_read_again_only_when_it_changes_even_under_its_old_date(tmp_path, reads):
    path, memory = tmp_path / "a", tmp_path / "memory"
    for content, expected_reads in ((b"old", 1), (b"new", 2)):
        path.unlink(missing_ok=True)
        path.write_bytes(content)
        os.utime(path, (1e9, 1e9))
        for _ in range(2):
            assert digest_of(path, memory).values[0].decode() == digest_bytes(content)
        assert len(reads) == expected_reads


def test_an_object_on_s3_is_read_again_only_when_it_changes(bucket, tmp_path, reads):
    url = f"{bucket.url}/media/a"
    for content, expected_reads in ((b"old", 1), (b"new", 2)):
        bucket.fs.pipe(url, content)
        for _ in range(2):
            assert digest_of(url, tmp_path / "memory").values[0].decode() == digest_bytes(content)
        assert len(reads) == expected_reads
    assert "no such file" in digest_of(f"{url}bsent").unreadable[0]


def test_a_selector_is_part_of_the_digest_and_a_name_is_not(tmp_path):
    for name in "ab":
        (tmp_path / name).write_bytes(b"same")
    a, b = (str(tmp_path / name) for name in "ab")
    inputs = [(Source(a),), (Source(b),), (Source(a, selector={"start": 1}),), ()]
    first, renamed, part, absent = Digester().inputs(inputs).values
    assert first == renamed != part
    assert absent == b""


def test_a_failing_disk_is_not_mistaken_for_a_broken_image(monkeypatch):
    class FailingFile(io.BytesIO):
        def readinto(self, buffer):
            raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(sources, "_open_once", lambda location: FailingFile())
    with pytest.raises(UserError, match="Input/output error"):
        read_image(Source("photo.png"))


def test_many_files_hashed_in_processes_get_their_own_digests_and_are_remembered(
    tmp_path, monkeypatch, reads
):
    monkeypatch.setattr(digests, "_FILES_WORTH_FORKING", 100)
    paths = [tmp_path / str(number) for number in range(300)]
    for path in paths:
        path.write_text(path.name)
        os.utime(path, (1e9, 1e9))
    inputs = [(Source(str(path)),) for path in (*paths, tmp_path / "absent")]
    found = Digester(tmp_path / "memory").inputs(inputs)
    assert found.values[:-1].tolist() == [digest_bytes(p.name.encode()).encode() for p in paths]
    assert list(found.unreadable) == [300]
    reads.clear()
    Digester(tmp_path / "memory").inputs(inputs[-50:])
    assert reads == []


def test_a_file_is_hashed_whole_though_every_other_read_fails(tmp_path, monkeypatch):
    content = bytes(range(256)) * 8192

    class DroppingLink(io.BytesIO):
        faults = itertools.cycle([False, True])

        def readinto(self, buffer):
            count = super().readinto(buffer)
            if next(self.faults):
                raise ConnectionResetError
            return count

    (tmp_path / "a").touch()
    monkeypatch.setattr(sources, "_open_once", lambda location: DroppingLink(content))
    assert digest_of(tmp_path / "a").values[0].decode() == digest_bytes(content)
