"""Stores that are not quite S3: a real one, behind a proxy that changes its requests."""

import contextlib
import http.client
import http.server
import os
import socket
import threading
from urllib.parse import urlsplit

import pytest

from data_prep.errors import UserError
from data_prep.storage import s3 as s3_module
from tests.helpers import packed


@pytest.fixture
def behind(s3, monkeypatch):
    """`change` may alter a request's headers, or return the status and code to refuse it with."""
    import botocore.auth
    import botocore.awsrequest
    import botocore.credentials

    upstream, stack, seen = os.environ["AWS_ENDPOINT_URL"], contextlib.ExitStack(), []
    keys = botocore.credentials.Credentials(os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"])

    def start(change):
        class Handler(http.server.BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def answer(self):
                body = self.rfile.read(int(self.headers["Content-Length"] or 0))
                headers = {name.lower(): value for name, value in self.headers.items()}
                seen.append((self.command, self.path))
                if refusal := change(self.command, self.path, headers):
                    content = f"<Error><Code>{refusal[1]}</Code></Error>".encode()
                    return self.send(refusal[0], [("Content-Length", len(content))], content)
                kept = {name: value for name, value in headers.items() if name.startswith(("if-", "range"))}
                request = botocore.awsrequest.AWSRequest(self.command, upstream + self.path, kept, body)
                botocore.auth.S3SigV4Auth(keys, "s3", "us-east-1").add_auth(request)
                connection = http.client.HTTPConnection(upstream.removeprefix("http://"))
                connection.request(self.command, self.path, body, dict(request.headers))
                response = connection.getresponse()
                content, headers = response.read(), dict(response.getheaders())
                headers.pop("Transfer-Encoding", None)
                self.send(response.status, ({"Content-Length": len(content)} | headers).items(), content)

            def send(self, status, headers, content):
                self.send_response_only(status)
                for name, value in headers:
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content if self.command != "HEAD" else b"")

            do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = answer

        server = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(server.shutdown)
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        return seen

    with stack:
        yield start


def ignoring(header):
    return lambda method, path, headers: headers.pop(header, None) and None


@pytest.mark.parametrize(
    ("change", "feature"),
    [
        (ignoring("if-none-match"), "conditional writes"),
        (ignoring("if-match"), "conditional writes"),
        (lambda method, path, headers: "if-none-match" in headers and (501, "NotImplemented"), "conditional writes"),
        (ignoring("range"), "Range"),
        (lambda method, path, headers: "uploads" in path and (501, "NotImplemented"), "CreateMultipartUpload"),
    ],
)
def test_a_store_that_lacks_something_is_refused_at_once_by_name(change, feature, behind, s3, tiny_source):
    seen = behind(change)
    with pytest.raises(UserError, match=f"does not support .*{feature}"):
        packed(tiny_source, s3)
    with pytest.raises(UserError, match=feature), s3.lock():
        pass

    assert list(s3.walk()) == []
    assert len(seen) < 30


def test_a_store_that_rejects_awss_checksums_works(behind, s3, tiny_source, tiny_dataset):
    behind(lambda method, path, headers: any("checksum" in name for name in headers) and (403, "SignatureDoesNotMatch"))

    assert packed(tiny_source, s3).manifest.digest == tiny_dataset.manifest.digest


@pytest.mark.parametrize("way", ["write", "swap"])
def test_a_writer_that_dies_before_it_sends_the_body_leaves_the_old_object(way, s3):
    class Killed(BaseException):
        """botocore would try again after an Exception."""

    def send_headers_only(request, **_):
        address = urlsplit(request.url)
        with contextlib.closing(http.client.HTTPConnection(address.netloc)) as connection:
            connection.request("PUT", address.path, None, dict(request.headers))
            assert b"100 Continue" in connection.sock.recv(100)
            connection.sock.shutdown(socket.SHUT_WR)
            assert connection.sock.recv(100)
        raise Killed

    (file := s3 / "file").write(b"old")
    version = [file.read_version()[1]] if way == "swap" else []
    with s3.client() as client, contextlib.ExitStack() as stack:
        client.meta.events.register("before-send.s3.PutObject", send_headers_only)
        stack.callback(client.meta.events.unregister, "before-send.s3.PutObject", send_headers_only)
        with pytest.raises(Killed):
            getattr(file, way)(*version, b"new")

    assert file.read() == b"old"


def test_a_bad_request_is_not_blamed_on_the_credentials(behind, s3, tmp_path):
    behind(lambda method, path, headers: (400, "InvalidArgument"))
    (tmp_path / "file").write_bytes(b"x")

    for write in (lambda: (s3 / "a").write(b"x"), lambda: (s3 / "a").put(tmp_path / "file")):
        with pytest.raises(UserError, match="InvalidArgument to PutObject") as caught:
            write()
        assert "credentials" not in str(caught.value)


def test_a_large_file_goes_in_parts(behind, s3):
    data, seen = os.urandom(s3_module.TRANSFER.multipart_threshold + 1), behind(lambda *request: None)
    (s3 / "large").write(data)

    assert ((s3 / "large").read() == data, sum("partNumber" in path for _, path in seen)) == (True, 3)


def test_sizes_are_found_together(place):
    for name in ("08", "09", "10", "11", "110", "a/b", "z"):
        (place / name).write(name.encode())

    assert place.sizes(["09", "10", "105", "11"]) == {"09": 2, "10": 2, "11": 2}
    assert place.sizes(["z", "zz"]) == {"z": 1}
    assert (place / "none").sizes(["z"]) == place.sizes([]) == {}
