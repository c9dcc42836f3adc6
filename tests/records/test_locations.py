import os

import pytest

from orchestrator.records.locations import absolute, is_url, parent, public, without_secrets


@pytest.mark.parametrize(
    ("location", "shown"),
    [
        ("https://ann:secret@host:8443/a.csv", "https://host:8443/a.csv"),
        ("https://secret@host/a.csv", "https://host/a.csv"),
        ("https://host/a.csv?X-Amz-Signature=se/cret&b=1", "https://host/a.csv"),
        ("https://host:8443?token=secret&user=a@b", "https://host:8443"),
        ("s3://KEY:se/cr+et@bucket/a.csv", "s3://bucket/a.csv"),
        ("sftp://ann:s#e?c[r@et@host/a.csv", "sftp://host/a.csv"),
        ("sftp://ann@example.org:se/cret@host/a.csv", "sftp://host/a.csv"),
        ("https://ann:secret@[::1]:8443/a.csv", "https://[::1]:8443/a.csv"),
        ("zip://a.csv::s3://KEY:secret@bucket/b.zip", "zip://a.csv::s3://bucket/b.zip"),
        ("simplecache::https://ann:secret@host/a.csv", "simplecache::https://host/a.csv"),
        ("abfs://box@account/a.csv?sig=secret", "abfs://box@account/a.csv"),
    ],
)
def test_secrets_are_removed(location, shown):
    assert public(location) == shown


@pytest.mark.parametrize(
    "location",
    [
        "/data/ann:x@y/a?b=c.csv",
        "s3://bucket/part-?.csv",
        "s3://bucket/v?/year=2013/*.csv",
        "https://host:8443/ann@example.org/a.csv",
        "https://[::1]:8443/a.csv",
        "file:///data/12:00/a@b.csv",
    ],
)
def test_a_location_without_secrets_is_unchanged(location):
    assert public(location) == location


def test_secrets_are_removed_from_a_message():
    message = "403, url='https://host/a.csv?sig=secret' via ftp://ann:secret@host/b"
    assert without_secrets(message) == "403, url='https://host/a.csv' via ftp://host/b"


@pytest.mark.parametrize(
    ("location", "base", "resolved"),
    [
        ("a.csv", "/flows", "/flows/a.csv"),
        ("../data/*.csv", "/flows/late", "/flows/data/*.csv"),
        ("/data/a.csv", "/flows", "/data/a.csv"),
        ("~/a.csv", "/flows", os.path.expanduser("~/a.csv")),
        ("s3://bucket/a.csv", "/flows", "s3://bucket/a.csv"),
        ("./a.csv", "s3://bucket/flows/", "s3://bucket/flows/a.csv"),
        ("../data/a.csv", "s3://bucket/flows", "s3://bucket/data/a.csv"),
        ("a.csv", "file:///flows", "file:///flows/a.csv"),
        ("/data/a.csv", "s3://bucket/flows", "/data/a.csv"),
    ],
)
def test_absolute(location, base, resolved):
    assert absolute(location, base) == resolved


def test_parent():
    assert parent("s3://bucket/flows/late.yaml") == "s3://bucket/flows"
    assert parent("/flows/late.yaml") == "/flows"


def test_a_drive_letter_is_not_a_protocol():
    assert not is_url("C://data")
