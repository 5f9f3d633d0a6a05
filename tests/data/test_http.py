import re
import threading
import traceback
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from support.media import clip_bytes, numbered, picture_bytes
from trustfuse.core.errors import UserError, without_secrets
from trustfuse.core.hashing import digest_bytes
from trustfuse.core.project import Project
from trustfuse.core.samples import Source
from trustfuse.data import sources
from trustfuse.data.digests import Digester
from trustfuse.data.media.images import read_image
from trustfuse.data.media.videos import read_frames
from trustfuse.data.prepare import prepare
from trustfuse.data.sources import exists, find, open_source, read_bytes

SIGNED = "/a%2Bb%7e.png?Credential=key%2F2024%2fs3&Signature=s3cret%3D%3D&at=1::2"
LARGE = np.random.default_rng(0).bytes(12 << 20)


@dataclass
class Site:
    """`files` holds bytes, a status or a redirect by exact request; `failures` are sent first."""

    url: str = ""
    files: dict = field(default_factory=dict)
    failures: list = field(default_factory=list)
    states_length: bool = True
    serves_ranges: bool = True
    allows_head: bool = True
    sent: int = 0


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setattr(sources, "FIRST_WAIT_SECONDS", 0)
    site = Site()

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            found = site.failures.pop() if site.failures else site.files.get(self.path, 404)
            if self.command == "HEAD" and not site.allows_head:
                found = 403
            if isinstance(found, int):
                return found, {}, b""
            if isinstance(found, str):
                return 302, {"Location": found}, b""
            asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
            if asked and site.serves_ranges:
                return 206, {}, found[int(asked[1]) : int(asked[2]) + 1]
            return 200, {}, found

        def do_GET(self):
            status, headers, body = self.answer()
            self.send_response(status)
            if site.states_length:
                self.send_header("Content-Length", str(len(body)))
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            if self.command == "GET":
                site.sent += len(body)
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # A client may hang up once it has the headers.
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        site.url = f"http://127.0.0.1:{server.server_port}"
        yield site
        server.shutdown()


def digest_of(url):
    return Digester().inputs([(Source(url),)])


@pytest.mark.parametrize("lacks", ["states_length", "serves_ranges", "allows_head"])
def test_a_plain_server_gives_pictures_videos_and_large_files(site, lacks):
    setattr(site, lacks, False)
    frames = numbered(4)
    video = clip_bytes("mp4", frames)
    site.files = {"/p": picture_bytes(frames[3]), "/v": video, "/large": LARGE, "/empty": b""}
    np.testing.assert_array_equal(read_image(Source(f"{site.url}/p")), frames[3])
    np.testing.assert_array_equal(
        read_frames(Source(f"{site.url}/v"), 2, np.asarray),
        read_frames(Source(value=video), 2, np.asarray),
    )
    assert digest_of(f"{site.url}/large").values[0].decode() == digest_bytes(LARGE)
    assert read_bytes(f"{site.url}/empty") == b""


def test_part_of_a_large_file_is_read_without_the_rest(site):
    site.files["/large"] = LARGE
    with open_source(Source(f"{site.url}/large")) as stream:
        stream.seek(-100, 2)
        assert stream.read() == LARGE[-100:]
    assert site.sent < 1000


def test_a_signed_url_is_sent_as_it_was_written_also_after_a_redirect(site):
    site.files = {SIGNED: b"data", "/moved": site.url + SIGNED, "/caf%C3%A9%20100%25": b"data"}
    for path in (SIGNED, "/moved", "/café 100%"):
        assert exists(site.url + path)
        assert digest_of(site.url + path).values[0].decode() == digest_bytes(b"data")


@pytest.mark.parametrize("status", [429, 503])
def test_a_passing_outage_is_retried_and_a_lasting_one_is_no_absence(site, status):
    site.files["/a"], url = b"data", f"{site.url}/a"
    for ask in (
        exists,
        read_bytes,
        lambda url: digest_of(url).values[0],
        lambda _: find(site.url, "a"),
    ):
        site.failures = [status] * 4
        assert ask(url)
        site.failures = [status] * 100
        with pytest.raises(UserError, match=f"could not be read in 5 attempts.*{status}"):
            ask(url)
    site.failures = []
    assert not exists(f"{site.url}/b")
    assert "no such file" in digest_of(f"{site.url}/b").unreadable[0]


@pytest.mark.slow
def test_a_few_refused_urls_count_as_unreadable(site, tmp_path):
    site.files = {f"/{n}?sig=s3cret": 403 if n < 2 else bytes([n]) for n in range(60)}
    rows = (f"{site.url}{path},text {n},{n % 2}\n" for n, path in enumerate(site.files))
    (tmp_path / "t.csv").write_text("photo,note,label\n" + "".join(rows))
    inputs = {"photo": {"kind": "image"}, "note": {"kind": "text"}}
    section = {"dataset": "table", "table": "t.csv", "label": "label", "inputs": inputs}
    with pytest.raises(UserError, match=r"(?s)2 of 120 inputs.*HTTP 403.*max_unreadable") as error:
        prepare(section, Project(tmp_path))
    assert "s3cret" not in str(error.value)
    prepared = prepare({**section, "max_unreadable": 0.05}, Project(tmp_path))
    assert len(prepared.unreadable) == 2
    assert "s3cret" not in prepared.summary()
    site.files = dict.fromkeys(site.files, 403)
    with pytest.raises(UserError, match=r"No file of 'photo' may be read.*HTTP 403"):
        prepare(section, Project(tmp_path))


@pytest.mark.parametrize("status", [403, 404, 503])
def test_no_message_or_traceback_shows_a_signature(site, status):
    site.files[SIGNED] = status
    with pytest.raises(UserError, match=r"png\?\.\.\.") as error:
        read_bytes(site.url + SIGNED)
    assert "s3cret" not in "".join(traceback.format_exception(error.value))


def test_a_long_signed_url_shows_no_end_of_its_signature(site):
    assert "s3cret" not in digest_of(f"{site.url}/{'a' * 200}?{'b' * 200}s3cret").unreadable[0]


def test_only_the_secrets_are_taken_out_of_a_message():
    message = "See ftp://me:pw@host/a b.png?sig=x%3D: gone. Is it s3://b/k? Did you mean 'a?b'?"
    assert without_secrets(message) == message.replace("me:pw", "...").replace("sig=x%3D", "...")
