import os

import pytest

from lowtide.pipeline.cache.folder_store import FolderStore, local_plans
from lowtide.store.settings import load_settings


@pytest.mark.parametrize("bound", [{"most_bytes": 25}, {"most_entries": 2}], ids=str)
def test_the_least_recently_used_entry_makes_room(tmp_path, bound):
    store = FolderStore(tmp_path, **bound)
    for age, key in enumerate("ab"):
        store.put(key, key.encode() * 10)
        os.utime(tmp_path / key, (age, age))
    assert store.get("a") == b"a" * 10
    store.put("c", b"c" * 10)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "c"]


def test_a_folder_that_cannot_be_made_is_an_empty_cache(tmp_path):
    (tmp_path / "file").touch()
    store = FolderStore(tmp_path / "file" / "plans")
    store.put("a", b"entry")
    assert store.get("a") is None


@pytest.mark.parametrize("given", ["", "~/elsewhere"])
def test_the_command_line_and_the_service_share_a_data_folder(monkeypatch, given):
    monkeypatch.setenv("LOWTIDE_DATA_DIR", given)
    assert local_plans().folder.parent == load_settings().data_dir
