import os

import pytest

from lowtide.pipeline.plan_store import FolderStore, local_plans
from lowtide.store.settings import load_settings


@pytest.mark.parametrize("bound", [{"most_bytes": 25}, {"most_entries": 2}], ids=str)
def test_the_least_recently_used_entry_makes_room(tmp_path, bound):
    store = FolderStore(tmp_path, **bound)
    a, b, c = (letter * 64 for letter in "abc")
    (tmp_path / "notes.txt").write_text("older and larger than any entry")
    os.utime(tmp_path / "notes.txt", (0, 0))
    for age, key in enumerate((a, b), 1):
        store.put(key, key[:10].encode())
        os.utime(tmp_path / key, (age, age))
    assert store.get(a) == b"a" * 10
    store.put(c, b"c" * 10)
    assert sorted(path.name for path in tmp_path.iterdir()) == [a, c, "notes.txt"]


def test_a_folder_that_cannot_be_made_is_an_empty_cache(tmp_path):
    (tmp_path / "file").touch()
    store = FolderStore(tmp_path / "file" / "plans")
    store.put("a", b"entry")
    assert store.get("a") is None


@pytest.mark.parametrize("given", ["", "~/elsewhere"])
def test_the_command_line_and_the_service_share_a_data_folder(monkeypatch, given):
    monkeypatch.setenv("LOWTIDE_DATA_DIR", given)
    assert local_plans().folder.parent == load_settings().data_dir
