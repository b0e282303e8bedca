"""Where the bytes of uploads, artifacts and sessions lie."""

from lowtide.store.blobs.store import Blobs

__all__ = ["Blobs"]
