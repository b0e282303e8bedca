"""How the page's files are served. tests/api/web uses them in a browser."""

import re

import onnx
import onnx.parser
import pytest

from lowtide.store.keys import Keys
from tests.api.keyed import embedded_api

EXAMPLE = """
    <ir_version: 8, opset_import: ["": 17]>
    attention (
        float[batch, 8, sequence, 64] query,
        float[batch, 8, sequence, 64] key,
        float[batch, 8, sequence, 64] value
    ) => (float[batch, 8, sequence, 64] mixed) <float scale = {0.125}> {
        [transpose_keys] keys = Transpose <perm = [0, 1, 3, 2]> (key)
        [score] scores = MatMul(query, keys)
        [scale_scores] scaled = Mul(scores, scale)
        [softmax] shares = Softmax <axis = -1> (scaled)
        [mix] mixed = MatMul(shares, value)
    }"""

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    """It asks for keys, and these tests send none."""
    with embedded_api(tmp_path_factory.mktemp("data")) as (backends, api):
        Keys(backends.database).create("someone")
        yield api


@pytest.mark.parametrize(
    ("path", "media_type"),
    [
        ("/", "text/html"),
        ("/web/main.js", "text/javascript"),
        ("/web/option-defaults.js", "text/javascript"),
        ("/web/style.css", "text/css"),
        ("/web/icon.svg", "image/svg+xml"),
    ],
)
def test_a_file_is_public_and_revalidated(api, path, media_type):
    headers = api.get(path).raise_for_status().headers
    assert headers["content-type"].startswith(media_type)
    assert headers["cache-control"] == "no-cache"
    assert api.get(path, headers={"if-none-match": f"W/{headers['etag']}"}).status_code == 304
    assert api.get(path, headers={"if-none-match": '"older"'}).status_code == 200


def test_inline_scripts_may_run_only_in_an_opaque_origin(api):
    page, frame = (api.get(p).headers["content-security-policy"] for p in ("/", "/web/frame.html"))
    assert not re.search(r"unsafe|\*|https?:", page)
    assert frame.startswith("sandbox allow-scripts; default-src 'none';")


@pytest.mark.parametrize("name", ["absent.js", "..%2Fpage.py", "%2E%2E", "main.js%00"])
def test_no_other_file_is_served(api, name):
    reply = api.get(f"/web/{name}")
    assert (reply.status_code, reply.json()["type"]) == (404, "urn:lowtide:not-found")


def test_the_example_is_the_model_that_is_written_out_here(api):
    served = onnx.load_from_string(api.get("/web/attention.onnx").content)
    assert served == onnx.parser.parse_model(EXAMPLE)
