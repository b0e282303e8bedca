import json

import pytest
from typer.testing import CliRunner

from lowtide.cli import app
from lowtide.contract.errors import BadInput
from lowtide.store.errors import NotFound
from lowtide.store.settings import Settings

pytestmark = pytest.mark.slow


def lowtide(*words):
    return CliRunner().invoke(app, words, catch_exceptions=False).output


def test_keys_are_made_listed_and_revoked_and_never_stored():
    [first], [second], [third] = (
        lowtide("keys", "create", *words).splitlines()
        for words in (["ada"], ["bo", "--operator"], ["--operator"])
    )
    lowtide("keys", "revoke", first)
    lowtide("keys", "revoke", json.loads(lowtide("keys", "list", "--json"))[2]["id"])

    listed = json.loads(lowtide("keys", "list", "--json"))
    env = [(key["tenant"], key["operator"], key["revoked_at"] is None) for key in listed]
    assert env == [("ada", False, False), ("bo", True, True), (None, True, False)]
    table = lowtide("keys", "list")
    assert [line.split()[-1] for line in table.splitlines()[1:]] == ["revoked", "active", "revoked"]
    stored = b"".join(path.read_bytes() for path in Settings().data_dir.iterdir())
    assert not [key for key in (first, second, third) if key[-16:].encode() in stored]
    with pytest.raises(NotFound, match="keys list"):
        lowtide("keys", "revoke", "\udcff")


def test_a_tenant_has_a_name_that_is_safe_in_a_path():
    lowtide("keys", "create", "Team.a_1-b")
    for name in (
        "",
        "..",
        "a/b",
        "a\\b",
        ".a",
        "a b",
        "a\n",
        "é",
        "a" * 64,
        "team.A_1-b",
        "Default",
    ):
        with pytest.raises(BadInput):
            lowtide("keys", "create", name)
    with pytest.raises(BadInput, match="tenant"):
        lowtide("keys", "create")


def test_the_first_key_is_made_once_even_if_it_is_revoked():
    key = lowtide("migrate", "--first-key").split()[-1]
    lowtide("keys", "revoke", key)
    assert "key" not in lowtide("migrate", "--first-key")
