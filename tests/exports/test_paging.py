"""An API is followed to its last page, or gives no export."""

import gzip
import json
from pathlib import Path
from unittest.mock import patch

import pytest

from tests.support.export_server import ExportServer, reply
from tests.support.reading import dataset, fetch, read, refusal
from updater.errors import ExportRefused, ServiceError
from updater.exports.download import Validators

RESULTS = dataset(records_at="results")


@pytest.fixture
def server():
    with ExportServer() as running:
        yield running


def page(number, headers=None, **members):
    return reply(json.dumps({"results": [{"id": number}], **members}).encode(), headers=headers)


def ids(url, described=RESULTS, known=None, headers=(), **limits):
    with fetch(url, known, export_headers=headers, **limits) as download:
        return list(read(described, download.open().read())[0])


@pytest.mark.parametrize(
    "pointing_to",
    [
        lambda url: {"next": url},
        lambda url: {"next": "/" + url.rpartition("/")[2]},
        lambda url: {"links": {"next": url}},
        lambda url: {"links": {"next": {"href": url}}},
        lambda url: {"links": [{"href": url, "rel": "next", "hreflang": ["en"]}, {"rel": "last", "href": "/3"}]},
        lambda url: {"link": [{"relation": "self", "url": "/1"}, {"relation": "next", "url": url}]},
        lambda url: {"next_page": {"offset": "cursor", "uri": url}},
        lambda url: {"next_page_uri": url},
        lambda url: {"info": {"next": url}},
        lambda url: {"nextRecordsUrl": url},
        lambda url: {"hydra:view": {"hydra:next": url}},
        lambda url: {"paging": {"next": {"after": "cursor", "link": url}}},
        lambda url: {"@odata.nextLink": url},
        lambda url: {"next": "cursor", "headers": {"Link": f'<{url}>; rel="next", </3>; rel="last"'}},
    ],
)
def test_pages_are_followed_to_their_end(server, pointing_to):
    url = server.serve("/3", reply(gzip.compress(b'{"next": null, "results": [{"id": 3}]}')))
    for number in (2, 1):
        url = server.serve(f"/{number}", reply(status=503), page(number, **pointing_to(url)))
    assert ids(url) == ["1", "2", "3"]


@pytest.mark.parametrize("form", ['[{"id": %d}]', '{"id": %d}'])
def test_link_header_pages_arrays_and_lines(server, form):
    first = reply((form % 1).encode(), headers={"Link": '<?page=2>; rel="next"'})
    assert ids(server.serve("/e", first, reply((form % 2).encode())), dataset()) == ["1", "2"]


def test_record_with_a_field_named_next_is_no_page(server):
    lines = b'{"id": 1, "tags": [], "next": "/2"}\n{"id": 2, "next": "/3"}\n'
    assert ids(server.serve("/e", reply(lines)), dataset()) == ["1", "2"]


def test_credentials_reach_every_page_and_no_secret_a_message(server, caplog):
    server.serve("/1", page(1, next=server.serve("/s3cret", reply(status=500)) + "?token=s3cret"))
    with pytest.raises(ServiceError, match=r"page 2 .*HTTP 500") as failure:
        ids(f"http://user:s3cret@{server.address}/1", headers=[("X-Key", "s3cret")])
    sent = {(request.headers["Authorization"], request.headers["X-Key"]) for request in server.requests}
    assert sent == {("Basic dXNlcjpzM2NyZXQ=", "s3cret")}
    assert "s3cret" not in f"{failure.value} {caplog.text}"


def test_other_origin_is_not_asked(server):
    with ExportServer() as other:
        url = server.serve("/1", page(1, next=other.serve("/2", page(2)) + "?token=s3cret"))
        with pytest.raises(ExportRefused, match="another origin") as refused:
            ids(url)
    assert (other.requests, "s3cret" in str(refused.value)) == ([], False)


def test_pages_of_a_server_that_was_redirected_to_get_no_secret_headers(server):
    with ExportServer() as other:
        moved = other.serve("/1", page(1, next=other.serve("/2", page(2))))
        url = server.serve("/e", reply(status=302, headers={"Location": moved}))
        assert ids(url, headers=[("X-Key", "s3cret")]) == ["1", "2"]
    assert [request.headers["X-Key"] for request in other.requests] == [None, None]


@pytest.mark.parametrize(
    ("second", "words"),
    [
        (page(2, next="/1"), "loop"),
        (page(2, next="s3cret"), "its 'next' says that there is a next page"),
        (page(2, has_more=True), "'has_more'"),
        (page(2, meta={"next_cursor": "s3cret"}), "'meta.next_cursor'"),
        (page(2, meta={"current_page": 2, "last_page": 3}), "'meta.last_page'"),
        (page(2, total=3, offset=1, limit=1), "'total'"),
        (page(2, meta={"totalCount": 3, "page": 2}), "'meta.totalCount'"),
        (page(2, page=0, nbPages=3), "'nbPages'"),
        (page(2, page="2", pages="3"), "'pages'"),
        (page(2, page={"number": 1, "totalPages": 3, "totalElements": 3}), "'page.totalPages'"),
        (page(2, total_count=3), "'total_count'"),
        (page(2, count=3), "'count'"),
        (page(2, total=3), "'total'"),
        (page(2, total=3, count=1), "'total'"),
        (page(2, total=3, total_results=1, offset=1), "'total'"),
        (page(2, cursor="s3cret", count=1), "'cursor'"),
        (page(2, done=False), "'done'"),
        (page(2, numFound=3, start=1), "'numFound'"),
        (page(2, isLast=False), "'isLast'"),
        (page(2, exceededTransferLimit=True), "'exceededTransferLimit'"),
        (page(2, continuationToken="s3cret"), "'continuationToken'"),
        (reply(b""), "Page 2 .* is empty"),
        (reply(b'{"error": "slow down"}'), "no array at 'results' in its page 2"),
        (reply(b'{"results": [{"id": 2}', framing="close"), "cut short"),
    ],
)
def test_pages_that_cannot_be_followed_give_no_export(server, second, words):
    with pytest.raises(ExportRefused, match=words) as refused:
        ids(server.serve("/1", page(1, next=server.serve("/2", second))))
    assert "s3cret" not in str(refused.value)


def test_cursor_on_a_page_that_says_it_is_the_last_is_no_next_page(server):
    assert ids(server.serve("/1", page(1, next_cursor="abc", has_more=False))) == ["1"]


def test_next_page_is_found_beside_records_that_are_nested(server):
    last = server.serve("/2", reply(b'{"d": {"results": [{"id": 2}]}}'))
    url = server.serve("/1", reply(json.dumps({"d": {"results": [{"id": 1}], "__next": last}}).encode()))
    assert ids(url, dataset(records_at="d.results")) == ["1", "2"]


@pytest.mark.parametrize(
    "members",
    [
        {"schedule": {"days": [1], "next": "Monday"}},
        {"page": 3, "total_pages": 3},
        {"page": 0, "total_pages": 1},
        {"total": 19.95},
        {"cursor": ""},
        {"cursor": "abc", "next": None},
        {"total": 1995, "total_count": 1},
        {"count": 1, "done": True},
        {"page_count": 300},
        {"totalElements": 2, "last": True},
        {"links": [{"rel": "self", "href": "/1"}, {"rel": "next"}]},
        {"total": 1, "limit": 100},
        {"count": 2, "limit": 100, "next": None},
    ],
)
def test_member_that_only_resembles_a_next_page_is_ignored(server, members):
    assert ids(server.serve("/1", page(1, **members))) == ["1"]


def test_pages_that_count_from_0_are_whole_once_all_are_in_the_file():
    pages = [json.dumps({"page": at, "totalPages": 3, "results": [{"id": at}]}) for at in range(3)]
    assert list(read(RESULTS, "".join(pages))[0]) == ["0", "1", "2"]
    assert "'totalPages'" in refusal(RESULTS, "".join(pages[:2]))


@pytest.mark.parametrize("chunk_size", [1, 7])
def test_listed_link_is_found_wherever_a_chunk_ends(chunk_size):
    export = json.dumps({"results": [{"id": 1, "x": '\\"]'}], "links": [{"rel": "next", "href": "/2?a=[1"}]})
    with patch("updater.exports.json_records._CHUNK_SIZE", chunk_size):
        assert "'links.next'" in refusal(RESULTS, export)


def test_records_that_are_links_point_to_no_page():
    export = '{"links": [{"id": 1, "rel": "next", "href": "/2"}]}'
    assert list(read(dataset(records_at="links"), export)[0]) == ["1"]


def test_first_page_as_a_file_is_refused():
    assert "'next'" in refusal(RESULTS, (Path(__file__).parents[1] / "cases/inputs/first-page.json").read_bytes())


def test_endless_pages_meet_the_limits_of_size_and_time(server):
    url = server.serve("/e", lambda request: page(1, next=f"?page={len(server.requests)}")(request))
    with pytest.raises(ExportRefused, match="EXPORT_MAX_BYTES"):
        ids(url, export_max_bytes=300)
    with pytest.raises(ServiceError, match="EXPORT_TIMEOUT_SECONDS"):
        ids(url, export_max_bytes=10**9, export_timeout_seconds=0.2)


def test_unchanged_first_page_says_nothing_of_the_others(server):
    unchanged = {"ETag": '"v1"', "Last-Modified": "Wed, 01 Jan 2020 00:00:00 GMT"}
    url = server.serve("/1", page(1, unchanged, next=server.serve("/2", page(2), page(3))))
    with fetch(url) as download:
        assert ids(url, known=download.validators) == ["1", "3"]


def test_unchanged_single_page_that_gains_a_link_is_fetched_again(server):
    link = {"Link": f'<{server.serve("/2", page(2))}>; rel="next"'}
    url = server.serve("/1", reply(status=304, headers=link), page(1, link))
    assert ids(url, known=Validators('"v1"')) == ["1", "2"]


def test_single_page_that_gains_a_link_is_followed_though_a_304_would_not_show_it(server):
    headers = {"ETag": '"v1"', "Content-Type": "application/json"}
    link = {"Link": f'<{server.serve("/2", page(2))}>; rel="next"'}
    url = server.serve("/1", page(1, headers), page(1, headers | link))
    with fetch(url) as download:
        assert ids(url, known=download.validators) == ["1", "2"]
