"""What we rely on in fsspec."""

from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest


@pytest.mark.extras
def test_threads_share_one_client_of_a_bucket():
    """Making a client blocks the loop on which all others wait for their answers."""
    pytest.importorskip("s3fs")
    here, _ = fsspec.url_to_fs("s3://bucket")
    with ThreadPoolExecutor(1) as pool:
        there, _ = pool.submit(fsspec.url_to_fs, "s3://bucket").result()
    assert there is here
