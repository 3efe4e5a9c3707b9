"""What a user has left behind or opened stops serving them when they are revoked."""

import httpx
import pytest

from tests.support.browsing import Visitor
from tests.support.waiting import until

SERVE = '/usr/bin/python3 -m http.server --bind 127.0.0.1 "$MUSTER_PORT_HTTP"'


@pytest.mark.xdist_group("accounts")
def test_revoking_pauses_schedules_and_closes_links_and_services(local_server, machine):
    user = "eli"
    client, place = local_server.as_user(user), {"directory": machine.home(user)}
    fields = {"ports": ["http"], "links": ["http"], "service": {}, "env": {"PATH": "/usr/bin:/bin"}}
    job = client.submit(command=SERVE, **fields, **place)
    schedule = client.submit(command="true", name="nightly", schedule="0 3 * * *", **place)
    address, browser = client.settle(job, 240).address, Visitor.signed_in(client.open(job).url)
    key = {"Authorization": f"Bearer {client.service_key(job)}"}

    def answers():
        direct = (httpx.get(address, headers=given, trust_env=False) for given in ({}, key))
        return [reply.status_code for reply in (*direct, browser.get("/"))]

    assert answers() == [401, 200, 200]
    local_server.operator.revoke_tokens_of(user)
    until(lambda: answers() == [401] * 3, "the doors to close")
    assert [s.paused for s in local_server.operator.schedules() if s.id == schedule.id] == [True]
    for each in (job, schedule):
        local_server.operator.cancel(each)
