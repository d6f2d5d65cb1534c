"""Downloads http and https URLs to the cache, and revalidates the copies on later runs.

This uses urllib, and not fsspec. Against a local server, fsspec needed one request for the headers
and another for the bytes, which spent a single-use link and let an error page pass for data. It
also broke a redirect's signature by quoting it again, and refused a proxy without a scheme. Its
`filecache::` keeps a partial file under the final name, and writes each URL's query to disk.
"""

import logging
import os
import re
import shutil
from contextlib import suppress
from http import HTTPStatus
from http.client import HTTPException, IncompleteRead
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import Request, build_opener

from jaxproof.io import files
from jaxproof.io.errors import InputError, first_line
from jaxproof.io.redaction import is_redacted, redacted

log = logging.getLogger(__name__)

OFFLINE = "JAXPROOF_OFFLINE"

_FORMAT = 1
_TIMEOUT_SECONDS = 30
_VALIDATORS = ("ETag", "Last-Modified", "Content-Length")  # They show whether a file has changed.


def folder() -> Path:
    """Where downloads are cached."""
    return files.cache_home() / "downloads"


def check(url: str) -> None:
    """Raise InputError if `url` can't be downloaded as it is written. No request is made."""
    shown = redacted(url)
    if not url.lower().startswith(("http://", "https://")):
        raise InputError(
            f"{shown} is a URL, and only s3://, gs://, hf://, http(s):// and file:// are "
            "read. Download it."
        )
    try:
        parts = urlsplit(url)
        has_host = bool(parts.hostname) and parts.port != 0
    except ValueError:
        has_host = False
    if not has_host:
        raise InputError(f"{shown} should be like https://example.com/train.jsonl.")
    if "@" in parts.netloc:
        raise InputError(f"{shown} holds a login, which is never sent. Download it.")
    if "*" in parts.path:
        raise InputError(f"{shown}: a web server can't be searched. Use braces, as {{1..8}}.")
    if is_redacted(url):
        raise InputError(f"{shown} lacks its query, which a run doesn't record. Give it whole.")


def fetch(url: str) -> Path:
    """The cached copy of `url`, which is downloaded if it is missing or out of date.

    If the server fails, an earlier copy is used with a warning. With JAXPROOF_OFFLINE set, the
    server is not asked.
    """
    from filelock import FileLock

    check(url)
    # The copy keeps the URL's file name, since its extension can decide how it is read.
    name = re.sub(r"[^\w.+-]", "_", unquote(urlsplit(url).path.rpartition("/")[2]), flags=re.A)
    copy = folder() / files.digest(url)[:24] / (name[-100:].lstrip(".") or "download")
    if os.environ.get(OFFLINE, "") not in ("", "0"):
        if not copy.is_file():
            raise InputError(f"{redacted(url)} is not in the cache. Unset {OFFLINE} to fetch it.")
        return copy
    copy.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(copy.with_name(".lock")):  # Runs that start together share one download.
        try:
            _refresh(url, copy)
        except (OSError, HTTPException, ValueError) as error:
            problem = _cause(error)
            if not copy.is_file():
                raise InputError(
                    f"Can't download {redacted(url)}: {problem}. Check the URL and the network."
                ) from None
            log.warning("Using the cache's copy of %s: %s.", redacted(url), problem)
    return copy


def _refresh(url: str, copy: Path) -> None:
    """One request, so that the headers that are checked belong to the bytes that are stored."""
    note = copy.with_name(".version.json")
    known = {}
    if copy.is_file():
        with suppress(InputError):
            known = files.read_versioned(note, _FORMAT)["headers"]
    headers = {"User-Agent": "jaxproof"}
    if "ETag" in known:
        headers["If-None-Match"] = known["ETag"]
    # What is quoted already stays as it is, or a signed URL would lose its signature.
    request = Request(quote(url, safe="%/:=&?~#+!$,;'@()*[]"), headers=headers)
    try:
        # Unlike `urlopen`, a new opener reads the proxy variables as they are now.
        answer = build_opener().open(request, timeout=_TIMEOUT_SECONDS)
    except HTTPError as error:
        error.close()
        if error.code == HTTPStatus.NOT_MODIFIED and known:
            return
        raise
    with answer:
        if answer.headers.get_content_type() == "text/html" and ".htm" not in copy.name:
            raise ValueError("it is a web page, and not the raw file")
        version = {name: answer.headers[name] for name in _VALIDATORS if name in answer.headers}
        if not version or version != known:
            log.info("Downloading %s.", redacted(url))
            with files.replacing(copy, copy.with_name(".partial")) as file:
                shutil.copyfileobj(answer, file, 1 << 20)
                if getattr(answer, "length", None):  # Bytes still due. `read(n)` doesn't raise.
                    raise IncompleteRead(b"")
            files.write_json(note, {"format": _FORMAT, "headers": version})


def _cause(error: Exception) -> str:
    """Why a download failed, without a URL's query or a proxy's password."""
    if isinstance(error, HTTPError):
        if error.code in (301, 302, 303, 307, 308):
            return "the server redirects without end, or to no web address"
        return f"the server answered {error.code} {error.reason}"
    if isinstance(error, IncompleteRead):
        return "the connection closed before the end of the file"
    cause = first_line(getattr(error, "reason", error))
    if cause.startswith("proxy URL"):  # urllib goes on to quote all of it.
        return "a proxy variable is not like http://host:port"
    return redacted(cause)
