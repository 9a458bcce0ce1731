from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpq_edge.errors import UserError
from hpq_edge.urls import hide_passwords, parse_url


@pytest.mark.parametrize(
    ("text", "host", "password"),
    [
        ("http://127.0.0.1:8631/api.cgi?user=admin&password=Tr0ub@dor", "127.0.0.1", None),
        ("http://cam:8631/api.cgi?user=admin&password=Tr0ub@dor.com", "cam", None),
        ("rtsp://cam:554/user=admin_password=Tr0ub@dor_channel=1", "cam", None),
        ("http://cam/pictures/snap@2x.jpg", "cam", None),
        ("http://admin:pw@cam.example/a@b.example/c", "cam.example", "pw"),
        ("http://admin:pw@cam/snap?mail=me@b.example", "cam", "pw"),
        ("rtsp://me@home.example:p/w@cam/live", "cam", "p/w"),
        ("rtsp://admin:p@ss#w/rd:1@cam:554/live", "cam", "p@ss#w/rd:1"),
        ("rtsp://admin:123/x@10.0.0.5/live", "10.0.0.5", "123/x"),
        ("rtsp://admin:p@ss/word@cam:554/live", "cam", "p@ss/word"),
        ("rtsp://admin:100%@[fe80::1]:554", "fe80::1", "100%"),
    ],
)
def test_the_host_is_the_one_that_was_meant(text, host, password):
    url = parse_url(text)
    assert (url.host, url.password) == (host, password)
    assert urlsplit(url.with_login).hostname == host
    assert "dor" not in url.shown + repr(url)


@pytest.mark.parametrize("text", ["rtsp://admin:hunter@2/x@cam/live", "rtsp://admin:hunter2", "http://cam:99999/"])
def test_a_url_with_two_hosts_or_none_is_refused_without_its_password(text):
    with pytest.raises(UserError) as refused:
        parse_url(text)
    assert "hunter" not in str(refused.value)


@given(st.text("ab1:/?#@&! é", min_size=1))
def test_a_raw_password_reaches_its_own_host_and_shows_nowhere(tail):
    password = f"hunter{tail}"
    text = f"rtsp://admin:{password}@192.168.1.20/live"
    parts = urlsplit(parse_url(text).with_login)
    assert (parts.hostname, unquote(parts.password)) == ("192.168.1.20", password)
    assert parse_url(text).shown == "rtsp://192.168.1.20/live"
    assert hide_passwords(f"No such ({text}).") == "No such (rtsp://admin:***@192.168.1.20/live)."
