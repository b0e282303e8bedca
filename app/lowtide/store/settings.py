"""The service's settings, each read from an environment variable that starts with LOWTIDE_."""

import re
from ipaddress import ip_network
from pathlib import Path
from typing import Annotated, Literal

import psutil
from pydantic import AfterValidator, BeforeValidator, Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from lowtide.contract.data_folder import default_data_folder
from lowtide.contract.quantities import parse_bytes
from lowtide.store.errors import BadSetting


def _size(given: object) -> int:
    if size := parse_bytes(str(given)):
        return size
    raise ValueError(f"{given!r} is no size. Write it as in 512MiB or 8 GB")


def _hosts(listed: str) -> str:
    for entry in listed.replace(",", " ").split():
        if not re.fullmatch(r"[\w.-]+", entry, re.ASCII):
            try:
                ip_network(entry, strict=False)
            except ValueError:
                raise ValueError(
                    f"{entry!r} is no address, network or host name. Write the list as in "
                    "10.0.0.0/8,hooks.internal, with no ports"
                ) from None
    return listed


Bytes = Annotated[int, BeforeValidator(_size)]
LogLevel = Annotated[Literal["info", "warning", "error"], BeforeValidator(str.lower)]
Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]


class Settings(BaseSettings):
    """A URL that is left out selects the embedded form of that part, under `data_dir`."""

    model_config = SettingsConfigDict(env_prefix="LOWTIDE_", env_ignore_empty=True, frozen=True)

    data_dir: Folder = Field(default_factory=default_data_folder)
    database_url: str | None = Field(default=None, repr=False)
    redis_url: str | None = Field(default=None, repr=False)
    blob_url: str | None = Field(default=None, repr=False)
    max_upload_size: Bytes = 16 << 30
    max_stored_size: Bytes = 1 << 40
    retention_seconds: float = Field(default=90 * 86400.0, gt=0, le=1e10)
    retention_size: Bytes | None = None
    retention_grace_seconds: float = Field(default=3600.0, gt=0, le=1e9)
    webhook_allow: Annotated[str, AfterValidator(_hosts)] = ""
    job_memory: Bytes = Field(default_factory=lambda: psutil.virtual_memory().total * 4 // 5)
    job_seconds: float = Field(default=3600.0, gt=0, le=1e9)
    drain_seconds: float = Field(default=25.0, ge=0, le=1e6)
    session_seconds: float = Field(default=86400.0, gt=0, le=1e9)
    max_queued_jobs: int = Field(default=10_000, ge=1, le=10**9)
    max_running_jobs: int = Field(default=1000, ge=1, le=10**9)
    max_sessions: int = Field(default=1000, ge=1)
    max_request_rate: int = Field(default=500, ge=1, le=10**9)
    max_waiters: int = Field(default=2000, ge=1, le=10**9)
    log_level: LogLevel = "info"
    worker_cores: int | None = Field(default=None, ge=1, le=256)

    def data_path(self, name: str) -> Path:
        """The folder is made on first use, so a fully external setup needs no writable one."""
        try:
            self.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise BadSetting(
                f"The data folder {self.data_dir} can't be made: {error.strerror}. "
                "Set LOWTIDE_DATA_DIR to a folder that you can write to."
            ) from None
        return self.data_dir / name


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        sentences = (
            f"LOWTIDE_{str(fault['loc'][0]).upper()}: {fault['msg'].removeprefix('Value error, ')}."
            for fault in error.errors()
        )
        raise BadSetting(" ".join(sentences)) from None
