import gzip
import hashlib
import os
import socket
import tarfile
import tempfile
import threading
import zipfile
from email.utils import formatdate
from pathlib import Path

import pytest

from tests.support.export_server import ExportServer, endless, raw, reply
from tests.support.reading import fetch
from updater.errors import ExportRefused, ServiceError, UsageError
from updater.exports.download import Validators
from updater.progress import Progress
from updater.urls import public_url

BODY = b"".join(b'{"id": %d}\n' % number for number in range(50_000))
LONG_AGO = "Wed, 01 Jan 2020 00:00:00 GMT"
OK = b"HTTP/1.1 200 OK\r\n"


@pytest.fixture
def server():
    with ExportServer() as running:
        yield running


def fetched(source, known=None, progress=None, **limits):
    with fetch(source, known, progress, export_max_bytes=len(BODY), **limits) as download:
        return download, download and download.open().read()


@pytest.mark.parametrize("framing", ["length", "chunked", "close"])
def test_body_is_kept_and_hashed(server, framing):
    download, content = fetched(server.serve("/e", reply(BODY, framing=framing)))
    assert content == BODY
    assert (download.sha256, download.size) == (hashlib.sha256(BODY).hexdigest(), len(BODY))


@pytest.mark.parametrize("layers", [1, 2])
def test_content_encoding_is_undone_also_on_a_gzip_file(server, layers):
    body = gzip.compress(BODY if layers == 1 else gzip.compress(BODY, 1), 1)
    download, content = fetched(server.serve("/e", reply(body, headers={"Content-Encoding": "gzip"})))
    assert (content, download.sha256) == (BODY, hashlib.sha256(BODY).hexdigest())


@pytest.mark.parametrize("framing", ["length", "chunked"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_body_cut_near_its_end_is_retried_then_fails(server, framing, pack):
    body = pack(BODY)
    with pytest.raises(ServiceError, match="cut short"):
        fetched(server.serve("/e", reply(body, framing=framing, cut_at=int(len(body) * 0.995))))
    assert len(server.requests) == 4


@pytest.mark.parametrize("headers", [{}, {"Content-Encoding": "gzip"}])
def test_gzip_cut_without_a_length_is_refused(server, headers):
    with pytest.raises(ExportRefused, match="cut short"):
        fetched(server.serve("/e", reply(gzip.compress(BODY, 1), headers=headers, framing="close", cut_at=-4)))


@pytest.mark.parametrize(
    "fault",
    [
        reply(status=503),
        reply(status=429),
        reply(b"x" * 400_000, cut_at=-1),
        raw(b""),
        raw(b"not HTTP\r\n"),
        raw(OK + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n"),
    ],
)
def test_passing_fault_leaves_no_trace_in_the_copy(server, fault):
    download, content = fetched(server.serve("/e", fault, reply(b"[1]")))
    assert (content, download.sha256) == (b"[1]", hashlib.sha256(b"[1]").hexdigest())


@pytest.mark.parametrize(("status", "attempts"), [(403, 1), (404, 1), (206, 1), (304, 1), (429, 4), (500, 4)])
def test_status_is_retried_only_where_that_can_help(server, status, attempts):
    url = server.serve("/e", reply(status=status))
    with pytest.raises(ServiceError, match=f"{server.address}: HTTP {status}"):
        fetched(url)
    assert len(server.requests) == attempts


def test_refused_connection_is_named():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        with pytest.raises(ServiceError, match=r":\d+: Connection refused"):
            fetched(f"http://127.0.0.1:{not_listening.getsockname()[1]}/e?token=secret")


@pytest.mark.parametrize(
    "slow",
    [
        endless(b""),
        endless(OK + b"X-Slow: ", b"x"),
        endless(OK + b"Content-Length: 99999\r\n\r\n"),
        endless(OK + b"Content-Length: 99999\r\n\r\n", b"x"),
        endless(OK + b"\r\n", b"x"),
        endless(OK + b"Transfer-Encoding: chunked\r\n\r\n", b"0"),
    ],
    ids=["silent", "dripping headers", "stalled body", "dripping body", "dripping, no length", "dripping chunk size"],
)
def test_slow_server_meets_the_deadline(server, slow):
    url = server.serve("/e", slow)
    with pytest.raises(ServiceError, match=f"{server.address}.*EXPORT_TIMEOUT_SECONDS"):
        fetched(url, export_timeout_seconds=0.25)


def test_stalled_attempt_is_given_up_and_retried(server):
    url = server.serve("/e", endless(OK + b"Content-Length: 9\r\n\r\n"), reply(b"[1]"))
    assert fetched(url, es_timeout_seconds=0.5)[1] == b"[1]"


def test_redirect_is_followed_without_reading_its_body(server):
    server.serve("/new", reply(BODY))
    assert fetched(server.serve("/old", endless(b"HTTP/1.1 301 Moved\r\nLocation: /new\r\n\r\n", b"x")))[1] == BODY


def test_redirect_loop_is_named(server):
    with pytest.raises(ServiceError, match="loop"):
        fetched(server.serve("/e", reply(status=302, headers={"Location": "/e"})))


@pytest.mark.parametrize("framing", ["length", "close"])
def test_export_one_byte_over_the_limit_is_refused(server, framing):
    with pytest.raises(ExportRefused, match="EXPORT_MAX_BYTES"):
        fetched(server.serve("/e", reply(BODY + b" ", framing=framing)))


@pytest.mark.parametrize("headers", [{"ETag": '"v1"'}, {"Last-Modified": LONG_AGO}])
def test_validators_bring_not_modified(server, headers):
    url = server.serve("/e", reply(BODY, headers=headers))
    download, _ = fetched(url)
    assert fetched(url, download.validators) == (None, None)


@pytest.mark.parametrize(("header", "expected"), [(LONG_AGO, 1577836800), ("yesterday", None)])
def test_last_modified_dates_the_export(server, header, expected):
    assert fetched(server.serve("/e", reply(BODY, headers={"Last-Modified": header})))[0].modified_at == expected


@pytest.mark.parametrize(("etag", "kept"), [('"abc"', '"abc"'), ('"5e0be100-3"', None)])
def test_time_of_a_file_just_written_is_no_validator(server, etag, kept):
    head = f"Date: {formatdate(1577836801, usegmt=True)}\r\nLast-Modified: {LONG_AGO}\r\nETag: {etag}\r\n\r\n"
    download, _ = fetched(server.serve("/e", raw(OK + head.encode() + b"[1]")))
    assert (download.validators, download.modified_at) == (Validators(kept, None), 1577836800)


@pytest.mark.parametrize(
    "fault",
    [reply(status=500), raw(b""), raw(b"?token=secret\r\n"), reply(status=302, headers={"Location": "x:y?t=secret"})],
)
def test_secrets_reach_the_server_and_no_message(server, caplog, fault):
    server.serve("/e", fault)
    with pytest.raises(ServiceError) as failure:
        fetched(f"http://user:secret@{server.address}/e?token=secret")
    assert server.requests[0].path == "/e?token=secret"
    assert server.requests[0].headers["Authorization"] == "Basic dXNlcjpzZWNyZXQ="
    assert "secret" not in f"{failure.value} {caplog.text}"


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://user:p@ss@example.test:8443/a.xml?key=1#part", "https://example.test:8443"),
        ("https://example.test/a?mail=a@b&key=1", "https://example.test"),
        ("https://user:pa/ss@example.test/a", "https://(malformed address)"),
        ("http://[::1]:80/a?b", "http://[::1]:80"),
        ("https://user:123/abc@example.test/a", "https://(address that may hold a password)"),
        ("https://example.test/data@2/a.json", "https://example.test"),
        ("user:p@ss@example.test/a.xml?token=1", "example.test/..."),
        ("https:/user:pass@example.test/a.xml", "example.test/..."),
        ("example.test:80/a.xml?mail=a@b&token=1", "example.test:80/..."),
        ("https//files/token/a.xml", "files/..."),
        ("example.test/token/a.xml", "example.test/..."),
        ("redis://:password@example.test:6379/3", "redis://example.test:6379/3"),
        ("postgresql://user@example.test/shop?password=1", "postgresql://example.test/shop"),
        ("../exports.old/a.json", "../exports.old/a.json"),
        ("/data/a.json", "/data/a.json"),
        ("exports/what?.json", "exports/what?.json"),
    ],
)
def test_public_url(url, shown):
    assert public_url(url) == shown


def test_other_schemes_are_a_usage_error():
    with pytest.raises(UsageError, match="http"):
        fetched("s3://bucket/export.json")


def test_file_is_copied_to_a_temporary_file_with_no_name(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    path = tmp_path / "export.json"
    path.write_bytes(BODY)
    os.utime(path, (1000, 1000))
    with fetch(path) as download:
        path.write_bytes(b"rewritten")
        with download.open() as first:
            assert first.read(5) == BODY[:5]
        assert download.open().read() == BODY
        assert download.modified_at == 1000
        assert list(tmp_path.iterdir()) == [path]


def test_file_that_changes_while_it_is_read_is_read_again(tmp_path):
    path = tmp_path / "export.json"
    path.write_bytes(BODY)
    rewrites = [b"[1]"]

    class Rewriter(Progress):
        def advance(self, amount):
            if rewrites:
                path.write_bytes(rewrites.pop())

    assert fetched(path, progress=Rewriter())[1] == b"[1]"


@pytest.mark.parametrize(("name", "cause"), [("absent.json", "No such file"), ("", "Is a directory")])
def test_unreadable_path_is_named(tmp_path, name, cause):
    with pytest.raises(ServiceError, match=f"{name}: {cause}"):
        fetched(tmp_path / name)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_full_temporary_disk_is_named(server, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: Path("/dev/full").open("r+b"))  # noqa: SIM115
    with pytest.raises(ServiceError, match=r"No space left.*TMPDIR"):
        fetched(server.serve("/e", reply(b"[1]")))
    assert len(server.requests) == 1


def test_headers_follow_a_redirect_only_within_the_exports_own_server(server):
    headers = (("X-Api-Key", "key"), ("Cookie", "a=b"), ("Authorization", "Bearer token"))
    with ExportServer() as other:
        back = other.serve("/c", reply(status=302, headers={"Location": server.serve("/d", reply(BODY))}))
        server.serve("/b", reply(status=302, headers={"Location": back}))
        url = server.serve("/a", reply(status=302, headers={"Location": "/b"}))
        with fetch(url, export_headers=headers) as download:
            assert download.size == len(BODY)

    sent = {each.path: [each.headers[name] for name, _ in headers] for each in server.requests + other.requests}
    values = [value for _, value in headers]
    assert sent == {"/a": values, "/b": values, "/c": [None] * 3, "/d": values}


def test_pipe_is_read_when_its_writer_comes_late(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Timer(0.05, pipe.write_bytes, [BODY]).start()
    assert fetched(pipe)[1] == BODY


def test_pipe_that_nobody_writes_or_closes_times_out(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(ServiceError, match="EXPORT_TIMEOUT_SECONDS"):
        fetched(pipe, export_timeout_seconds=0.05)
    with pipe.open("r+b", buffering=0) as writer:
        writer.write(BODY[:100])
        with pytest.raises(ServiceError, match="EXPORT_TIMEOUT_SECONDS"):
            fetched(pipe, export_timeout_seconds=0.05)


@pytest.mark.parametrize(
    ("entry", "words"),
    [("[Content_Types].xml", r"workbook \(xlsx\).*as CSV"), ("export.csv", "a zip file. Publish the file inside")],
)
def test_workbook_is_told_from_another_zip_file(tmp_path, entry, words):
    with zipfile.ZipFile(tmp_path / "export", "w") as archive:
        archive.writestr(entry, "content")
    with pytest.raises(ExportRefused, match=words):
        fetched(tmp_path / "export")


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_tar_file_is_named_whether_or_not_it_is_compressed(tmp_path, mode):
    (tmp_path / "export.csv").write_text("name,id\na,1\n")
    with tarfile.open(tmp_path / "export", mode) as archive:
        archive.add(tmp_path / "export.csv", "export.csv")
    with pytest.raises(ExportRefused, match="a tar file"):
        fetched(tmp_path / "export")


def test_export_that_is_replaced_by_an_older_one_is_fetched(server):
    def like_a_file_server(request):
        (reply(status=304) if request.headers["If-Modified-Since"] else older)(request)

    older = reply(b"[2]", headers={"Last-Modified": "Tue, 01 Jan 2019 00:00:00 GMT"})
    url = server.serve("/e", reply(b"[1]", headers={"Last-Modified": LONG_AGO}), like_a_file_server)
    assert fetched(url, fetched(url)[0].validators)[1] == b"[2]"
