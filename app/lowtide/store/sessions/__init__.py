"""Eager sessions: a row with the log of operators, and a blob of memoised values.

A session takes one call at a time. The call's job and the session's next state are committed in
one transaction, so a job that fails, is canceled or loses its worker leaves the session as it was.
"""

from lowtide.store.sessions.checkout import Checkout, check_out
from lowtide.store.sessions.expiry import remove_expired
from lowtide.store.sessions.owned import Sessions, SessionWork

__all__ = ["Checkout", "SessionWork", "Sessions", "check_out", "remove_expired"]
