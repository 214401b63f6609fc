"""Locations on S3. Credentials, region and endpoint come from the usual AWS settings."""

import base64
import contextlib
import functools
import hashlib
import io
import math
import os
import posixpath
import threading
import time
import uuid
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import boto3
from boto3.exceptions import S3UploadFailedError
from boto3.s3.transfer import TransferConfig
from botocore import exceptions
from botocore.config import Config

from data_prep.errors import UserError
from data_prep.parallel import IO_THREADS, thread_map
from data_prep.storage.lease import hold
from data_prep.storage.location import Entry, Location
from data_prep.storage.partial import temporary_folder

STREAM_TRIES = 6
BROKEN_STREAM = (exceptions.ResponseStreamingError, exceptions.IncompleteReadError, exceptions.ReadTimeoutError)
CONDITION_FAILED = {"PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"}
OUTAGE_SECONDS = 180
"""How long a request is repeated, once the server is known to exist. A wrong address fails at once."""
NOT_IMPLEMENTED = 501
CONDITIONAL_WRITES = "conditional writes (If-None-Match and If-Match)"
TRANSFER = TransferConfig(
    multipart_threshold=32 << 20, multipart_chunksize=16 << 20, preferred_transfer_client="classic"
)
"""Larger files go in parts, side by side. Only the classic client uses our retries."""


def _is_outage(status: int) -> bool:
    return status >= 500 and status != NOT_IMPLEMENTED


class _OutageRetry:
    """Decides, after botocore's own few retries, whether to go on."""

    def __init__(self) -> None:
        self.answered = False

    def __call__(self, response: Any, request_dict: dict[str, Any], **_: Any) -> float | None:
        if response is not None and not _is_outage(response[0].status_code):
            self.answered = True
            return None
        first_failure = request_dict["context"].setdefault("wslab_failed_at", time.monotonic())
        return 1 if self.answered and time.monotonic() - first_failure < OUTAGE_SECONDS else None


def _add_md5(params: dict[str, Any], **_: Any) -> None:
    """With no checksum, SeaweedFS empties an object whose writer dies between a request's headers and its body."""
    body, digest = params["body"], hashlib.md5(usedforsecurity=False)
    start = body.tell()
    while block := body.read(1 << 20):
        digest.update(block)
    body.seek(start)
    params["headers"]["Content-MD5"] = base64.b64encode(digest.digest()).decode()


@functools.cache
def _making_a_client(pid: int) -> threading.Lock:
    return threading.Lock()


@functools.cache
def _client(pid: int, settings: tuple[tuple[str, str], ...]) -> Any:
    """One client for each process and set of AWS variables: a client must not cross a fork."""
    config = Config(retries={"mode": "standard", "max_attempts": 3}, connect_timeout=10, max_pool_connections=64)
    session = boto3.session.Session()
    client = session.client("s3", config=config)
    if ".amazonaws.com" not in client.meta.endpoint_url:  # Others, such as GCS, reject AWS's newer checksums.
        plain = Config(request_checksum_calculation="when_required", response_checksum_validation="when_required")
        client = session.client("s3", config=config.merge(plain))
        for upload in ("PutObject", "UploadPart"):
            client.meta.events.register(f"before-call.s3.{upload}", _add_md5)
    client.patience, client.checked_buckets = _OutageRetry(), set()
    client.meta.events.register_last("needs-retry.s3", client.patience)
    return client


def _explain(error: exceptions.ClientError, place: S3Location) -> Exception:
    code, status = error.response["Error"].get("Code"), error.response["ResponseMetadata"].get("HTTPStatusCode", 0)
    if code in ("404", "NoSuchKey"):
        return FileNotFoundError(2, "No such object", str(place))
    if code == "NoSuchBucket":
        return UserError(f"There is no bucket {place.bucket}. Create it, or check the address.")
    if status == NOT_IMPLEMENTED:
        return _lacks(place, f"S3's {error.operation_name}")
    if _is_outage(status):
        mend = "that the server is up and has room"
    elif status in (401, 403) or "Token" in str(code):
        mend = "the AWS credentials and their rights"
    else:
        mend = "AWS_ENDPOINT_URL and the region, and that the store takes S3's requests"
    return UserError(f"S3 answered {code} to {error.operation_name} for {place}. Check {mend}.")


def _lacks(place: S3Location, feature: str) -> UserError:
    return UserError(
        f"The store that holds s3://{place.bucket} does not support {feature}, which wslab needs. "
        "Use a newer version of it, another store, or a disk."
    )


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
            settings = tuple((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))
            with _making_a_client(os.getpid()):
                client = _client(os.getpid(), settings)
            yield client
        except (exceptions.ClientError, S3UploadFailedError) as error:
            answer = error if isinstance(error, exceptions.ClientError) else error.__context__
            raise _explain(answer, self) from None
        except exceptions.BotoCoreError as error:
            raise UserError(f"Cannot use {self}: {error}. Check the AWS_* settings and the network.") from None

    def require_support(self) -> None:
        """Some stores accept a condition and ignore it, which would let two commands hold one lock."""
        with self.client() as s3:
            if self.bucket in s3.checked_buckets:
                return
            probe = self / f".probe-{uuid.uuid4().hex}"
            probe.write(b"first")
            try:
                version = probe.read_version()[1]
                wrongly_created = probe.swap(None, b"second")
                probe.swap(version, b"third")
                probe.swap(version, b"fourth")
                if wrongly_created or probe.read(1) != b"third"[1:]:
                    raise _lacks(self, CONDITIONAL_WRITES)
                self.sizes([probe.name])
                upload = s3.create_multipart_upload(Bucket=self.bucket, Key=probe.key)["UploadId"]
                with contextlib.suppress(exceptions.ClientError):  # Not every role has the right.
                    s3.abort_multipart_upload(Bucket=self.bucket, Key=probe.key, UploadId=upload)
            finally:
                probe.unlink()
            s3.checked_buckets.add(self.bucket)

    def require_writable(self) -> None:
        (probe := self / ".wslab-probe").write(b"")
        with contextlib.suppress(UserError):  # Not every role has the right.
            probe.unlink()

    def expect_an_answer(self) -> None:
        with self.client() as s3:
            s3.patience.answered = True

    def size(self) -> int | None:
        if not self.key:
            return None
        with contextlib.suppress(FileNotFoundError), self.client() as s3:
            return int(s3.head_object(Bucket=self.bucket, Key=self.key)["ContentLength"])
        return None

    def sizes(self, names: Sequence[str]) -> dict[str, int]:
        """By listing from the first name to the last, a thousand in a request."""
        wanted, last, found = set(names), max(names, default=""), {}
        for entry in self._list(after=min(names)[:-1]) if names else ():
            if entry.path in wanted:
                found[entry.path] = entry.size
            if entry.path >= last:
                break
        return found

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        buffer = io.BytesIO()
        self.download(buffer, offset, size)
        return buffer.getvalue()

    def download(self, sink: BinaryIO, offset: int = 0, size: int | None = None) -> None:
        """Stream into `sink`. A stream that breaks continues from the byte it reached, in the same object."""
        if size == 0:
            return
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
                    if "ContentRange" not in response and (offset or response["ContentLength"] > (size or math.inf)):
                        raise _lacks(self, "reading part of an object (Range)")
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
        size, _ = buffer.tell(), buffer.seek(0)
        with self.client() as s3:
            if size < TRANSFER.multipart_threshold:
                s3.put_object(Bucket=self.bucket, Key=self.key, Body=buffer)
            else:
                s3.upload_fileobj(buffer, self.bucket, self.key, Config=TRANSFER)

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
                if error.response["ResponseMetadata"].get("HTTPStatusCode") == NOT_IMPLEMENTED:
                    raise _lacks(self, CONDITIONAL_WRITES) from None
                raise

    def put(self, finished: Path) -> None:
        with self.client() as s3:
            s3.upload_file(str(finished), self.bucket, self.key, Config=TRANSFER)
        finished.unlink()

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        with temporary_folder() as folder:
            yield folder / "upload"

    def _list(self, after: str = "") -> Iterator[Entry]:
        start = {"StartAfter": self._prefix + after} if after else {}
        with self.client() as s3:
            for page in s3.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=self._prefix, **start):
                for item in page.get("Contents", ()):
                    yield Entry(item["Key"].removeprefix(self._prefix), item["Size"], zlib.crc32(item["ETag"].encode()))

    def walk(self, skip: Callable[[str], bool] | None = None) -> Iterator[Entry]:
        for entry in self._list():
            if entry.path and not entry.path.endswith("/") and not (skip and any(map(skip, entry.path.split("/")))):
                yield entry

    def unlink(self) -> None:
        """Delete this one object."""
        with self.client() as s3:
            s3.delete_object(Bucket=self.bucket, Key=self.key)

    def delete(self) -> None:
        files = [self / entry.path for entry in self.walk()] or [self]
        list(thread_map(S3Location.unlink, files, IO_THREADS))

    def free_bytes(self) -> float:
        return math.inf

    def lock(self, blocking: bool = True) -> contextlib.AbstractContextManager[Callable[[], None]]:
        self.require_support()
        return hold(self / ".lock", self.busy(), blocking)
