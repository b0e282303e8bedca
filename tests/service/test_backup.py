"""The manual's commands for a backup, as they are written."""

import re
import shutil
import stat
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from lowtide.store.database import Database
from lowtide.store.keys import Keys
from lowtide.store.settings import Settings
from tests.service.running import environment
from tests.store.fixtures import upload

MANUAL = (Path(__file__).parents[2] / "docs" / "operations.md").read_text()


@pytest.mark.skipif(not shutil.which("sqlite3"), reason="sqlite3 is not installed")
def test_a_backup_is_whole_and_only_its_owner_can_read_it(backends, tmp_path):
    key, _ = Keys(backends.database).create("ada"), upload(backends, b"weights")
    [script] = (block for block in re.findall("(?s)```sh\n(.*?)```", MANUAL) if "pg_dump" in block)
    other = "pg_dump" if backends.database.is_sqlite else "sqlite3"
    script = re.sub(rf"(?m)^\s*{other} .*$", "", script)
    variables = environment(backends.settings)
    variables["PATH"] += "".join(f":{p}" for p in Path("/usr/lib/postgresql").glob("*/bin"))
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=variables, umask=0o022, check=True)

    copied = list(tmp_path.rglob("*"))
    assert not [path for path in copied if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)]
    assert b"weights" in [path.read_bytes() for path in copied if path.is_file()]
    if backends.database.is_sqlite:
        with closing(Database(Settings(data_dir=tmp_path / "backup"))) as restored:
            assert Keys(restored).holder(key).tenant == "ada"
    else:
        assert (tmp_path / "backup" / "lowtide.dump").read_bytes().startswith(b"PGDMP")
