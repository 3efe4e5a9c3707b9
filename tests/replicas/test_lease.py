"""The fence itself, on a real PostgreSQL."""

from contextlib import closing
from functools import partial

import pytest

from muster.control import gc_tuning
from muster.control.election import Term
from muster.model.errors import Busy
from muster.model.ha import Replica
from muster.model.queue.spec import QueueConfig
from muster.store import Commit, Store
from muster.store.db.lease import Lease, guard
from muster.store.tables import lease, queue_files

A_QUEUE = Commit(queues=QueueConfig.parse({"queues": [{"name": "written"}]}))


@pytest.fixture
def rivals(postgres):
    """A store that is guarded by the first's term, and the leases of two replicas."""
    url = postgres.new_database()
    ann, bob = (Lease(url, Replica(id=n, url=n, version="1", pid=1), 300) for n in ("ann", "bob"))
    with closing(Store(url)) as store, closing(ann), closing(bob):
        assert leader_after(ann, None) == (1, "ann")
        store.transactions.guard = partial(guard, 1)
        yield store, ann, bob


def leader_after(contender, term):
    state, _ = contender.contend(term, may_claim=True)
    return state.term, state.leader.id


def run_out(store):
    with store.transactions.writing() as connection:
        connection.execute(lease.update().values(expires_at=0))


def test_a_full_collection_is_covered_by_the_lease_whatever_renews_it_meanwhile(
    rivals, monkeypatch
):
    store, ann, bob = rivals
    monkeypatch.setattr(gc_tuning.sys, "getallocatedblocks", lambda: 10**9)
    gc_tuning.collect(Term(1, ann, trusted_until=1))
    assert ann.contend(1, may_claim=True)[1] > 1000
    run_out(store)
    assert leader_after(bob, None) == (2, "bob")
    with pytest.raises(Busy):
        ann.extend(1, 1000)


def test_a_lease_changes_hands_only_once_it_has_run_out(rivals):
    store, ann, bob = rivals
    assert leader_after(bob, None) == (1, "ann")
    run_out(store)
    assert leader_after(ann, 1) == (1, "ann")  # nobody had claimed it
    run_out(store)
    assert leader_after(bob, None) == leader_after(ann, 1) == (2, "bob")


@pytest.mark.parametrize(
    ("dead", "home", "term"), [("ann", "", 2), ("ann", "elsewhere", 1), ("bob", "", 1)]
)
def test_only_a_dead_holder_in_the_same_home_loses_its_lease_early(postgres, dead, home, term):
    url = postgres.new_database()
    Store(url).close()
    ann, heir = (
        Lease(url, Replica(id=name, url=name, version="1", pid=1, home=its_home), 300)
        for name, its_home in (("ann", ""), ("heir", home))
    )
    with closing(ann), closing(heir):
        assert ann.contend(None, may_claim=True)[0].term == 1
        heir.release_for(dead)
        assert heir.contend(None, may_claim=True)[0].term == term


def test_a_deposed_leader_cannot_commit(rivals):
    store, ann, bob = rivals
    ann.release()
    leader_after(bob, None)

    with pytest.raises(Busy, match="taken the lead"):
        store.commit(A_QUEUE)
    with pytest.raises(Busy, match="taken the lead"):
        ann.settle(1)
    assert not store.load().queues.queues


@pytest.mark.parametrize("by", ["a successor", "itself"])
def test_a_write_that_was_left_half_way_is_undone_before_anyone_goes_on(rivals, by):
    store, ann, bob = rivals

    def write_slowly():
        with store.transactions.guarded() as connection:
            connection.execute(queue_files.insert().values(content='{"queues": [{"name": "x"}]}'))
            assert leader_after(ann, 1) == (1, "ann")  # renewing waits for no write
            if by == "itself":
                ann.settle(1)
            else:
                run_out(store)
                assert leader_after(bob, None) == (2, "bob")

    with pytest.raises(Busy):
        write_slowly()
    assert not store.load().queues.queues
