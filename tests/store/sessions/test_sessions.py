from datetime import timedelta

import pytest
from sqlalchemy import func, select, update

from lowtide import BadInput
from lowtide.contract.sessions import (
    LOG,
    MEMO,
    NEXT,
    Call,
    Evaluation,
    Log,
    NewSession,
)
from lowtide.store.errors import Conflict, NotFound
from lowtide.store.jobs import Jobs
from lowtide.store.queue.claims import Claims
from lowtide.store.quota import Quota
from lowtide.store.sessions import Sessions, SessionWork, check_out, remove_expired
from lowtide.store.tables import SessionRow, now
from tests.store.fixtures import blob_files
from tests.store.steps import (
    raced,
    with_settings,
)

DONE = Evaluation(ran=[], names=[], values={})


def test_a_session_advances_only_with_its_job_and_then_expires(backends, settings, tmp_path):
    sessions = Sessions(backends, "default")
    session_id = sessions.create(NewSession()).id

    def call():
        return sessions.call(session_id, SessionWork(Call(steps=[{"op": "Neg"}])))

    def worked(name):
        checkout = check_out(backends, Claims(backends).claim_next(), tmp_path / name)
        (state := checkout.folder / NEXT).mkdir()
        (state / LOG).write_text(Log(seed=0, opset=21, aliases={name: ""}).model_dump_json())
        (state / MEMO).write_text(name)
        return checkout

    def expire():
        with backends.database.transaction() as session:
            session.execute(update(SessionRow).values(expires_at=now() - timedelta(seconds=1)))
        remove_expired(backends)
        with backends.database.transaction() as session:
            return session.scalar(select(func.count(SessionRow.id)))

    with pytest.raises(NotFound):
        Sessions(backends, "another").get(session_id)
    for name in ("first", "second"):
        call()
        for refused in (call, lambda: sessions.delete(session_id)):
            with pytest.raises(Conflict, match="busy"):
                refused()
        assert expire() == 1
        assert worked(name).succeed(DONE, [])
    job_id, overtaken = call(), worked("canceled")
    Jobs(backends, "default", str).cancel(job_id)
    assert not overtaken.succeed(DONE, [])
    state = sessions.get(session_id)
    assert (state.version, list(state.log.aliases)) == (2, ["second"])
    assert [path.read_text() for path in blob_files(settings)] == ["second"]
    with backends.database.transaction() as session:
        stored_bytes = Quota(backends, "default").usage(session).session_bytes
    assert stored_bytes == sum(
        file.stat().st_size for file in (tmp_path / "second" / NEXT).iterdir()
    )
    assert (expire(), blob_files(settings)) == (0, [])


def change(backends, session_ids, **values):
    with backends.database.transaction() as session:
        session.execute(update(SessionRow).where(SessionRow.id.in_(session_ids)).values(**values))


def test_pages_list_each_live_session_once_despite_ties_and_deletions(backends):
    sessions = Sessions(backends, "default")
    expired, oldest, *tied, newest = (sessions.create(NewSession()).id for _ in range(6))
    Sessions(backends, "another").create(NewSession())
    change(backends, [expired], expires_at=now())
    change(backends, tied, created_at=sessions.get(tied[0]).created_at)
    first = sessions.page(2)
    sessions.delete(first.items[-1].id)
    second = sessions.page(3, first.next_cursor)
    listed = [each.id for each in first.items + second.items]
    assert (listed, second.next_cursor) == ([newest, *sorted(tied, reverse=True), oldest], None)
    assert len(sessions.page(9, f"{'f' * 14}-{newest}").items) == 4
    with pytest.raises(BadInput, match="no cursor"):
        sessions.page(2, newest)


def test_a_tenant_has_a_limited_number_of_live_sessions(backends, monkeypatch):
    monkeypatch.setitem(vars(backends.settings), "max_sessions", 2)
    sessions = Sessions(backends, "default")
    first, second = (sessions.create(NewSession()).id for _ in range(2))
    with pytest.raises(Conflict, match="limit of 2 sessions"):
        sessions.create(NewSession())
    Sessions(backends, "another").create(NewSession())
    sessions.delete(first)
    change(backends, [second], expires_at=now())
    made = {sessions.create(NewSession()).id for _ in range(2)}
    assert {each.id for each in sessions.page(9).items} == made


def test_racing_requests_keep_to_the_limit_on_sessions(backends):
    sessions = Sessions(with_settings(backends, max_sessions=1), "default")
    for _ in range(5):
        answers = raced(lambda _: sessions.create(NewSession()))
        [made] = [answer for answer in answers if not isinstance(answer, Conflict)]
        sessions.delete(made.id)
