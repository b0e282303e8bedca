import pytest

from lowtide.contract.errors import LowtideError
from lowtide.store.backends import open_backends
from lowtide.store.errors import BadSetting
from lowtide.store.settings import Settings, load_settings
from tests.store.servers import free_port


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("LOWTIDE_DATABASE_URL", "not a url"),
        ("LOWTIDE_DATABASE_URL", "mysql://me:hunter2@127.0.0.1:{port}/db"),
        ("LOWTIDE_DATABASE_URL", "postgresql://me:hunter2@127.0.0.1:{port}/db"),
        ("LOWTIDE_DATABASE_URL", "postgresql://me:hunter2@127.0.0.1:port/db"),
        ("LOWTIDE_DATABASE_URL", "sqlite://"),
        ("LOWTIDE_DATABASE_URL", "sqlite:///{file}"),
        ("LOWTIDE_REDIS_URL", "127.0.0.1:{port}"),
        ("LOWTIDE_REDIS_URL", "redis://:hunter2@127.0.0.1:{port}"),
        ("LOWTIDE_BLOB_URL", "ftp://127.0.0.1:{port}"),
        ("LOWTIDE_BLOB_URL", "{file}/blobs"),
        ("LOWTIDE_DATA_DIR", "{file}/data"),
        ("LOWTIDE_JOB_MEMORY", "plenty"),
        ("LOWTIDE_JOB_SECONDS", "inf"),
    ],
)
def test_a_setting_that_cannot_work_is_named_without_its_password(
    name, value, tmp_path, monkeypatch
):
    file = tmp_path / "notes.txt"
    file.write_text("neither a folder nor a database\n" * 10)
    for other in ("DATABASE", "REDIS", "BLOB"):
        monkeypatch.delenv(f"LOWTIDE_{other}_URL", raising=False)
    monkeypatch.setenv("LOWTIDE_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv(name, value.format(port=free_port(), file=file))
    with pytest.raises(LowtideError, match=name) as caught, open_backends(load_settings()):
        pass
    assert "hunter2" not in str(caught.value)


def test_an_old_sqlite_is_named_at_the_start(tmp_path, monkeypatch):
    monkeypatch.setattr("sqlite3.sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr("sqlite3.sqlite_version", "3.34.1")
    settings = Settings(data_dir=tmp_path, database_url=None)
    with pytest.raises(BadSetting, match=r"3\.35 or later.*3\.34\.1"), open_backends(settings):
        pass
