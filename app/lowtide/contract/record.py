"""The base of everything that a job gives back."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Immutable, and tolerant of fields that a later release adds."""

    model_config = ConfigDict(frozen=True, extra="ignore")
