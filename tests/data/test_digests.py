import errno
import io
import itertools
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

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


@pytest.fixture
def flaky_server():
    """Serves one file, after as many 503s as `failures` holds."""
    failures = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            status = failures.pop() if failures else 200 if self.path == "/a" else 404
            self.send_response(status)
            self.send_header("Content-Length", "4")
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"data")

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", failures
        server.shutdown()


def test_a_passing_outage_is_retried_and_a_lasting_one_is_no_absence(flaky_server):
    address, failures = flaky_server
    failures += [503] * 4
    assert digest_of(f"{address}/a").values[0].decode() == digest_bytes(b"data")
    assert "no such file" in digest_of(f"{address}/b").unreadable[0]
    failures += [503] * 100
    with pytest.raises(UserError, match="could not be read in 5 attempts"):
        digest_of(f"{address}/a")


def test_a_failing_disk_is_not_mistaken_for_a_broken_image(monkeypatch):
    class FailingFile:
        tell = seek = close = lambda *_: 0

        def read(self, size):
            raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(sources, "open_location", lambda location: FailingFile())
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


def test_a_remote_file_is_hashed_whole_though_every_other_read_fails(flaky_server, monkeypatch):
    content = bytes(range(256)) * 8192

    class DroppingLink(io.BytesIO):
        faults = itertools.cycle([False, True])

        def read(self, size):
            if next(self.faults):
                raise ConnectionResetError
            return super().read(size)

    monkeypatch.setattr(sources, "open_location", lambda location: DroppingLink(content))
    assert digest_of(f"{flaky_server[0]}/a").values[0].decode() == digest_bytes(content)
