"""Files on web servers, including those that state no size or ignore a request for a range."""

import re
from tempfile import SpooledTemporaryFile
from typing import Any
from urllib.parse import quote, urlsplit

import aiohttp
import yarl
from fsspec.implementations.http import HTTPFileSystem

_ALLOWED_IN_URL = "%/?:@!$&'()*+,;=[]"
_LONE_PERCENT = re.compile(r"%(?![0-9A-Fa-f]{2})")
_CLIENT = {
    "headers": {"Accept-Encoding": "identity"},  # Ranges count the file's own bytes.
    "requote_redirect_url": False,  # A redirect often leads to a signed URL.
    # The default would end any download after five minutes, however well it was going.
    "timeout": aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=300),
}


class WebFileSystem(HTTPFileSystem):
    def __init__(self) -> None:
        super().__init__(client_kwargs=_CLIENT)

    def encode_url(self, url: str) -> yarl.URL:
        """Quote only what cannot be sent as it is: a signature covers the exact spelling."""
        parts = urlsplit(url)
        target = f"{parts.path}?{parts.query}" if parts.query else parts.path
        quoted = quote(_LONE_PERCENT.sub("%25", target), safe=_ALLOWED_IN_URL)
        host = yarl.URL(f"{parts.scheme}://{parts.netloc}/")
        return yarl.URL(f"{host}{quoted[1:]}", encoded=True)

    def _open(self, path: str, mode: str = "rb", **_: Any) -> Any:
        """Always seekable. A large file is read in ranges if it can be, and any other whole."""
        size = self.info(path)["size"]
        if size and size > self.block_size and self._serves_ranges(path, size):
            return super()._open(path, size=size)
        copy = SpooledTemporaryFile(self.block_size)  # noqa: SIM115 (the caller closes it)
        try:
            self.get_file(path, copy)
        except BaseException:
            copy.close()
            raise
        copy.seek(0)
        return copy

    def _serves_ranges(self, url: str, size: int) -> bool:
        """Only trying tells, since `Accept-Ranges` is optional."""
        with super()._open(url, size=size, cache_type="none") as file:
            try:
                file.seek(size - 1)
                return len(file.read(1)) == 1
            except ValueError:
                return False
