"""The statements that list jobs. Each is built once for all filters of one form.

Building one takes longer than running it, and leaves a thousand objects to the collector.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import (
    ARRAY,
    BigInteger,
    ColumnElement,
    Double,
    Integer,
    Select,
    any_,
    bindparam,
    column,
    false,
    func,
    literal_column,
    or_,
    select,
    text,
    true,
)

from muster.store.db.columns import Text
from muster.store.jobs.visibility import in_queue
from muster.store.records import JobFilter
from muster.store.tables import jobs

MAX_QUEUES = 64  # among more than these, a filter passes so many jobs that it needs no index

# Of no table, so that they serve whatever the FROM clause says.
SEQ = column("seq", BigInteger)
NAME, USER, QUEUE, STATE, PARENT = (
    column(name, Text) for name in ("name", "user", "queue", "state", "member_of")
)
_ENDED = column("finished_at", Double)
IN_STATES = STATE.in_(bindparam("states", expanding=True))
NAMED = func.lower(NAME, type_=Text).contains(bindparam("part", type_=Text), escape="/")

_BEYOND, _LIMIT = bindparam("beyond", type_=BigInteger), bindparam("limit", type_=Integer)


class QueryForm(NamedTuple):
    """Which parts a filter has, without their values."""

    given: frozenset[str]  # the names of its parameters
    scope_queues: int
    submitted_only: bool
    rising: bool


def form_of(wanted: JobFilter, *, rising: bool) -> tuple[QueryForm, dict[str, Any]]:
    """With the values of its parameters."""
    plain = "name", "user", "queue", "member_of", "ended_since", "ended_before"
    values = {name: getattr(wanted, name) for name in plain}
    scope = None if wanted.within is None or wanted.within.everything else wanted.within
    if scope:
        values |= {"viewer": scope.user} | {f"top{n}": top for n, top in enumerate(scope.queues)}
    values = {name: value for name, value in values.items() if value is not None}
    form = QueryForm(
        frozenset(values), len(scope.queues) if scope else 0, wanted.submitted_only, rising
    )
    return form, values


def conditions(form: QueryForm, but: str = "") -> list[ColumnElement[bool]]:
    def given(name: str) -> ColumnElement[str]:
        return bindparam(name, type_=Text)

    seen: ColumnElement[bool] = true()
    if "viewer" in form.given:
        tops = (in_queue(QUEUE, given(f"top{n}")) for n in range(form.scope_queues))
        seen = or_(given("viewer") == USER, *tops)
    if "queue" in form.given:
        seen &= in_queue(QUEUE, given("queue"))
    if "ended_since" in form.given:
        seen &= bindparam("ended_since", type_=Double) <= _ENDED
    if "ended_before" in form.given:
        seen &= bindparam("ended_before", type_=Double) > _ENDED
    # Hidden from the planner, which would think that hardly any job passes.
    found: list[ColumnElement[bool]] = [func.coalesce(seen, false())]
    equal = (each for each in (NAME, USER, PARENT) if each.name in form.given - {but})
    found += [each == given(each.name) for each in equal]
    if form.submitted_only and "member_of" not in form.given:
        found.append(PARENT.is_(None))
    return found


@lru_cache(maxsize=256)
def first_on_sqlite(form: QueryForm, key: str) -> Select[Any]:
    """By the index of `key`, for its `keys`. SQLite leaves a run once the rest is too late."""
    query = select(SEQ).select_from(text(f"jobs INDEXED BY jobs_by_{key}"))
    query = query.where(*conditions(form, but=key), _is_beyond(form), IN_STATES)
    if key != "state":
        query = query.where(column(key, Text).in_(bindparam("keys", expanding=True)))
    return query.order_by(_directed(form, SEQ)).limit(_LIMIT)


@lru_cache(maxsize=256)
def first_on_postgres(form: QueryForm, key: str) -> Select[Any]:
    """PostgreSQL takes no hints, and its estimates are poor where users go with queues.

    So a run is asked for in an order that only this index has, and with a limit that the planner
    cannot see. It then wants the first rows soon, and never reads a whole run to sort it.
    """
    query = select(SEQ).select_from(jobs).where(*conditions(form, but=key), _is_beyond(form))
    source: Any = None
    for name, parameter in ({key: "keys"} | {"state": "states"}).items():
        listed = bindparam(parameter, type_=ARRAY(Text))
        each = func.unnest(listed).table_valued("value").render_derived(f"each_{name}")
        # A plain = would take the key out of the order.
        value = any_(literal_column(f"ARRAY[each_{name}.value]")) if name == key else each.c.value
        query = query.where(column(name, Text) == value).correlate(each)
        source = each if source is None else source.join(each, true())
    order: list[ColumnElement[Any]] = [column(key, Text), SEQ]
    if form.submitted_only and key != "name":
        order.insert(1, PARENT)  # it does not see that IS NULL keeps the order
    query = query.order_by(*(_directed(form, each) for each in order))
    run = query.limit(select(_LIMIT).scalar_subquery()).lateral()
    merged = select(run.c.seq).select_from(source.join(run, true()))
    return merged.order_by(_directed(form, run.c.seq)).limit(_LIMIT)


@lru_cache(maxsize=256)
def passing(form: QueryForm, *, by_id: bool) -> Select[Any]:
    """Of the job with an `id`, or of those among `serials` whose names have a `part`."""
    listed = SEQ.in_(bindparam("serials", expanding=True, literal_execute=True))
    few = jobs.c.id == bindparam("id") if by_id else listed & NAMED
    # These go first, or the others' indexes would be used.
    some = select(SEQ, NAME, USER, QUEUE, STATE, PARENT, _ENDED).select_from(jobs).where(few)
    query = select(SEQ).select_from(some.cte().prefix_with("MATERIALIZED"))
    query = query.where(IN_STATES, *conditions(form), _is_beyond(form))
    return query.order_by(_directed(form, SEQ)).limit(_LIMIT)


def _is_beyond(form: QueryForm) -> ColumnElement[bool]:
    return SEQ > _BEYOND if form.rising else SEQ < _BEYOND


def _directed(form: QueryForm, key: ColumnElement[Any]) -> ColumnElement[Any]:
    return key.asc() if form.rising else key.desc()


def _queues_between() -> Select[Any]:
    """Hops from each name to the next in the index."""

    def after(low: ColumnElement[str]) -> ColumnElement[str]:
        between = jobs.c.queue > low, jobs.c.queue < bindparam("high")
        return (
            select(jobs.c.queue).where(*between).order_by(jobs.c.queue).limit(1).scalar_subquery()
        )

    hops = select(after(bindparam("low", type_=Text)).label("name")).cte(recursive=True)
    hops = hops.union_all(
        select(after(hops.c.name)).select_from(hops).where(hops.c.name.is_not(None))
    )
    return select(hops.c.name).where(hops.c.name.is_not(None)).limit(MAX_QUEUES)


QUEUES = _queues_between()
