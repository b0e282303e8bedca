import pytest

from lowtide.store.redaction import redacted


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        (f"no job 'lt_{'0f' * 32}'", "no job 'lt_***'"),
        ("redis://:p@ss/w@cache:6379/0 is away", "redis://:***@cache:6379/0 is away"),
        ("user=ada password=hunter2 host=db", "user=ada password=*** host=db"),
        ("failed to resolve host 'ss@db'", "failed to resolve host '***@db'"),
        ("http://127.0.0.1:8000/v1 and ada@a.test", None),
        ("result_0123456789abcdef0123456789abcdef", None),
    ],
)
def test_secrets_go_and_all_else_stays(text, safe):
    assert redacted(text) == (safe or text)
