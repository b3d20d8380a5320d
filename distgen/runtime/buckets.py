"""A bucket as an fsspec file system, on obstore's own calls.

obstore's adapter asks for an object's size before each read, and walks a store folder by folder.
"""

import errno
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from threading import Lock
from typing import Any

from fsspec import AbstractFileSystem

CLOUDS = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs"} | dict.fromkeys(
    ("az", "azure", "abfs", "abfss"), "az"
)
_CREDENTIALS = {
    "s3": "AWS_ACCESS_KEY_ID, AWS_PROFILE or the machine's role",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS, gcloud's default login or the machine's account",
    "az": "AZURE_STORAGE_ACCOUNT_NAME with a key, a token or the machine's identity",
}
_READ_AHEAD, _PART_BYTES = 4 << 20, 8 << 20
# S3 takes 10,000 parts to an object.
_MOST_PARTS = 9000
_opening = Lock()


def open_bucket(scheme: str, name: str) -> "Bucket":
    """One for each process, unless the environment that it was made from changes."""
    prefixes = ("AWS_", "GOOGLE_", "AZURE_")
    settings = tuple((key, os.environ[key]) for key in os.environ if key.startswith(prefixes))
    with _opening:
        return _cached_bucket(scheme, name, settings, os.getpid())


@lru_cache(maxsize=32)
def _cached_bucket(scheme: str, name: str, *_: object) -> "Bucket":
    return Bucket(scheme, name)


class Bucket(AbstractFileSystem):
    """Paths are keys. Every failure is an OSError, whose text holds nothing of the request."""

    cachable = False

    def __init__(self, scheme: str, name: str) -> None:
        from distgen.runtime.bucket_clients import open_client

        super().__init__()
        self._cloud = CLOUDS[scheme]
        try:
            self._client = open_client(self._cloud, scheme.replace("gcs", "gs"), name)
        except ImportError:
            raise
        except Exception as error:  # Each source of credentials has errors of its own.
            cause = str(error).partition("\n")[0].rstrip(".")
            raise OSError(errno.EACCES, f"{cause}. Check {_CREDENTIALS[self._cloud]}") from None

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        with self.translated():
            return _details(self._client.head(path))

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        with self.translated():
            found = self._client.list_with_delimiter(path or None)
        # A web console makes a folder by writing an empty object of its name.
        entries = [_details(entry) for entry in found["objects"] if entry["path"] != path]
        entries += [{"name": name, "size": 0, "type": "directory"} for name in found["common_prefixes"]]
        return entries if detail else [entry["name"] for entry in entries]

    def everything_under(self, path: str) -> dict[str, dict[str, Any]]:
        with self.translated():
            found = self._client.list(path or None, chunk_size=1000).collect()
        return {entry["path"]: _details(entry) for entry in found if entry["path"] != path}

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **_: Any) -> bytes:
        return bytes(self.fetch(path, start, end))

    def fetch(self, path: str, start: int | None = None, end: int | None = None) -> memoryview:
        """One request, and no copy. A negative `start` counts from the end."""
        if start is not None and start < 0:
            start = max(self.size(path) + start, 0)  # Azure has no such ranges.
        span = (start or 0, end) if end is not None else {"offset": start} if start else None
        with self.translated():
            try:
                return memoryview(self._client.get(path, options={"range": span} if span else {}).bytes())
            except Exception as error:
                if "416 Range Not Satisfiable" not in str(error):
                    raise
                return memoryview(b"")

    def pipe_file(self, path: str, value: Any, *_: Any, **__: Any) -> None:
        size = memoryview(value).nbytes
        if size > 2 * _PART_BYTES:
            upload = self.upload(path, size)
            upload.write(value)
            upload.finish()
            return
        with self.translated():
            self._client.put(path, bytes(value), use_multipart=False)

    def upload(self, path: str, size: int) -> "Upload":
        """Start an object of about `size` bytes."""
        from obstore import open_writer

        part = max(_PART_BYTES, size // _MOST_PARTS)
        with self.translated():
            return Upload(self, open_writer(self._client, path, buffer_size=part, max_concurrency=3))

    def rm_file(self, path: str) -> None:
        with self.translated():
            self._client.delete(path)

    def open(self, path: str, *_: Any, **__: Any) -> io.BufferedReader:
        return io.BufferedReader(_Download(self, path), _READ_AHEAD)

    @contextmanager
    def translated(self) -> Iterator[None]:
        from obstore.exceptions import BaseError

        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            raise self._plain(error) from None

    def _plain(self, error: Exception) -> OSError:
        # Only the codes are passed on: a refusal may quote the key and the token that it was sent.
        text = str(error)
        status = re.search(r"\b([45]\d\d) [A-Z][A-Za-z ]*[a-z]", text)
        code = re.search(r"<Code>(\w+)</Code>", text)
        answer = f"{status[0] if status else 'an error'}{f' ({code[1]})' if code else ''}"
        if code and code[1] in ("NoSuchBucket", "ContainerNotFound"):
            return OSError(errno.ENXIO, "there is no such bucket. Create it, or correct the URL")
        if isinstance(error, FileNotFoundError):
            return FileNotFoundError(errno.ENOENT, "it does not exist")
        if status and (status[1] in ("408", "429") or status[1] >= "500"):
            return OSError(errno.EIO, f"the store keeps answering {answer}. Wait until it is well")
        remedy = f"Check the credentials ({_CREDENTIALS[self._cloud]}) and their rights"
        if status:
            return OSError(errno.EACCES, f"the store answers {answer}. {remedy}")
        if re.search("token request|credential", text, re.IGNORECASE):
            return OSError(errno.EACCES, f"no credentials could be had. {remedy}")
        if "HTTP error" in text:
            cause = "does not answer in time" if re.search("timed ?out", text, re.I) else "cannot be reached"
            return OSError(errno.EIO, f"the store {cause}, after retries. Check the network and the endpoint")
        return OSError(errno.EIO, text.partition("\n")[0][:200] + ". Check the URL")


class Upload:
    """An object that is sent in parts as it is written, and that nobody sees until `finish`."""

    def __init__(self, bucket: Bucket, writer: Any) -> None:
        self._bucket, self._writer = bucket, writer

    def write(self, data: Any) -> None:
        view = memoryview(data).cast("B")
        with self._bucket.translated():
            for start in range(0, len(view), _PART_BYTES):
                # A copy, since the caller may fill its buffer again before this part has left.
                self._writer.write(bytes(view[start : start + _PART_BYTES]))

    def finish(self) -> None:
        with self._bucket.translated():
            self._writer.close()


class _Download(io.RawIOBase):
    def __init__(self, bucket: Bucket, path: str) -> None:
        self._bucket, self._path, self._size, self._place = bucket, path, bucket.size(path), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._place = offset + (0, self._place, self._size)[whence]
        return self._place

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return bytes(self._take(self._size))

    def _take(self, count: int) -> memoryview:
        start, end = self._place, min(self._place + count, self._size)
        data = self._bucket.fetch(self._path, start, end) if start < end else memoryview(b"")
        self._place += len(data)
        return data


def _details(entry: dict[str, Any]) -> dict[str, Any]:
    return {"name": entry["path"], "size": entry["size"], "type": "file", "ETag": entry["e_tag"]}
