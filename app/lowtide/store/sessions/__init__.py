"""Eager sessions."""

from lowtide.store.sessions.owned import Checkout, Sessions, check_out, remove_expired

__all__ = ["Checkout", "Sessions", "check_out", "remove_expired"]
