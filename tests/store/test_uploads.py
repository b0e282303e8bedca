import pytest

from lowtide.store.errors import NotFound
from lowtide.store.uploads import Uploads
from tests.store.fixtures import blob_files, upload


def test_an_upload_whose_blob_is_lost_is_mended_by_sending_it_again(backends, tmp_path):
    uploads, graph_id = Uploads(backends, "default"), upload(backends, b"weights")
    [blob] = blob_files(backends.settings)
    blob.unlink()
    with pytest.raises(NotFound, match="POST /v1/graphs"):
        uploads.look_up("graph", graph_id)
    for _ in range(2):
        assert upload(backends, b"weights") == uploads.look_up("graph", graph_id).id
    assert uploads.copy_into(tmp_path / "copy", "graph", graph_id).read_bytes() == b"weights"
    assert len(blob_files(backends.settings)) == 1
