"""Locations on S3. Credentials, region and endpoint come from the usual AWS settings."""

from __future__ import annotations

import contextlib
import functools
import io
import math
import os
import posixpath
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import boto3
from boto3.exceptions import S3UploadFailedError
from botocore import exceptions
from botocore.config import Config

from data_prep.errors import UserError
from data_prep.lease import hold
from data_prep.storage import Entry, Location

STREAM_TRIES = 6
BROKEN_STREAM = (exceptions.ResponseStreamingError, exceptions.IncompleteReadError, exceptions.ReadTimeoutError)
CONDITION_FAILED = {"PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"}
OUTAGE_SECONDS = 180
"""How long a request is repeated, once the server is known to exist. A wrong address fails at once."""


class _Patience:
    """Decides, after botocore's own few retries, whether to go on."""

    def __init__(self) -> None:
        self.answered = False

    def __call__(self, response: Any, request_dict: dict[str, Any], **_: Any) -> float | None:
        if response is not None and response[0].status_code < 500:
            self.answered = True
            return None
        first_failure = request_dict["context"].setdefault("wslab_failed_at", time.monotonic())
        return 1 if self.answered and time.monotonic() - first_failure < OUTAGE_SECONDS else None


@functools.cache
def _client(pid: int, settings: tuple[tuple[str, str], ...]) -> Any:
    """One client for each process and set of AWS variables: a client must not cross a fork."""
    config = Config(retries={"mode": "standard", "max_attempts": 3}, connect_timeout=10, max_pool_connections=64)
    client = boto3.session.Session().client("s3", config=config)
    client.patience = _Patience()
    client.meta.events.register_last("needs-retry.s3", client.patience)
    return client


@dataclass(frozen=True)
class S3Location(Location):
    bucket: str
    key: str

    @classmethod
    def parse(cls, url: str) -> S3Location:
        bucket, _, key = url.removeprefix("s3://").partition("/")
        if not bucket or "@" in bucket or "?" in url:
            raise UserError("An S3 address is s3://BUCKET/PATH. Give credentials and endpoint in AWS_* variables.")
        return cls(bucket, key.strip("/"))

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}"

    def __truediv__(self, path: str) -> S3Location:
        return S3Location(self.bucket, self._prefix + path)

    @property
    def parent(self) -> S3Location:
        return S3Location(self.bucket, posixpath.dirname(self.key))

    @property
    def name(self) -> str:
        return posixpath.basename(self.key)

    @property
    def _prefix(self) -> str:
        return f"{self.key}/" if self.key else ""

    @contextlib.contextmanager
    def client(self) -> Iterator[Any]:
        """The S3 client, with its failures put in the user's terms."""
        try:
            yield _client(os.getpid(), tuple((k, v) for k, v in os.environ.items() if k.startswith("AWS_")))
        except exceptions.ClientError as error:
            code = error.response["Error"].get("Code")
            if code in ("404", "NoSuchKey"):
                raise FileNotFoundError(2, "No such object", str(self)) from None
            if code == "NoSuchBucket":
                raise UserError(f"There is no bucket {self.bucket}. Create it, or check the address.") from None
            broken = error.response["ResponseMetadata"].get("HTTPStatusCode", 0) >= 500
            mend = "that the server is up and has room" if broken else "the AWS credentials and their rights"
            raise UserError(f"S3 answered {code} for {self}. Check {mend}.") from None
        except (exceptions.BotoCoreError, S3UploadFailedError) as error:
            raise UserError(f"Cannot use {self}: {error}. Check the AWS_* settings and the network.") from None

    def expect_an_answer(self) -> None:
        with self.client() as s3:
            s3.patience.answered = True

    def size(self) -> int | None:
        if not self.key:
            return None
        with contextlib.suppress(FileNotFoundError), self.client() as s3:
            return int(s3.head_object(Bucket=self.bucket, Key=self.key)["ContentLength"])
        return None

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        buffer = io.BytesIO()
        self.download(buffer, offset, size)
        return buffer.getvalue()

    def download(self, sink: BinaryIO, offset: int = 0, size: int | None = None) -> None:
        """Stream into `sink`. A stream that breaks continues from the byte it reached, in the same object."""
        last = "" if size is None else offset + size - 1
        request = {"Bucket": self.bucket, "Key": self.key}
        failures = 0
        with self.client() as s3:
            while True:
                before = offset
                if offset or size is not None:
                    request["Range"] = f"bytes={offset}-{last}"
                try:
                    response = s3.get_object(**request)
                    request["IfMatch"] = response["ETag"]
                    for block in response["Body"].iter_chunks(1 << 18):
                        sink.write(block)
                        offset += len(block)
                    return
                except exceptions.ClientError as error:
                    if error.response["Error"].get("Code") == "InvalidRange":  # Past the end, as with a file.
                        return
                    raise
                except BROKEN_STREAM:
                    failures = 1 if offset > before else failures + 1
                    if failures == STREAM_TRIES:
                        raise
                    time.sleep(0.05 * 2**failures)

    @contextlib.contextmanager
    def writing(self) -> Iterator[BinaryIO]:
        buffer = io.BytesIO()
        yield buffer
        with self.client() as s3:
            s3.put_object(Bucket=self.bucket, Key=self.key, Body=buffer.getvalue())

    def read_version(self) -> tuple[bytes, str]:
        """A small object, and the version that `swap` takes."""
        with self.client() as s3:
            response = s3.get_object(Bucket=self.bucket, Key=self.key)
            return response["Body"].read(), response["ETag"]

    def swap(self, version: str | None, data: bytes) -> str | None:
        """Write only if the object is still at `version` (None: absent). Returns the new version, or None."""
        condition = {"IfMatch": version} if version else {"IfNoneMatch": "*"}
        with self.client() as s3:
            try:
                return str(s3.put_object(Bucket=self.bucket, Key=self.key, Body=data, **condition)["ETag"])
            except exceptions.ClientError as error:
                if error.response["Error"].get("Code") in CONDITION_FAILED:
                    return None
                raise

    def put(self, finished: Path) -> None:
        with self.client() as s3:
            s3.upload_file(str(finished), self.bucket, self.key)
        finished.unlink()

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="wslab-") as folder:
            yield Path(folder, "upload")

    def walk(self, skip: Callable[[str], bool] | None = None) -> Iterator[Entry]:
        with self.client() as s3:
            for page in s3.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=self._prefix):
                for item in page.get("Contents", ()):
                    path = item["Key"].removeprefix(self._prefix)
                    if path and not path.endswith("/") and not (skip and any(map(skip, path.split("/")))):
                        yield Entry(path, item["Size"], zlib.crc32(item["ETag"].encode()))

    def delete(self) -> None:
        keys = [self._prefix + entry.path for entry in self.walk()] or [self.key]
        with self.client() as s3:
            for key in keys:
                s3.delete_object(Bucket=self.bucket, Key=key)

    def free_bytes(self) -> float:
        return math.inf

    def lock(self, glance: bool = False) -> contextlib.AbstractContextManager[Callable[[], None]]:
        return hold(self / ".lock", self.busy(), glance)
