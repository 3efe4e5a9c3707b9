"""A real Hadoop that trusts only a real MIT KDC."""

from contextlib import closing

import pytest

from tests.support.hadoop import HUB, URL, USER, Hadoop

pytestmark = pytest.mark.heavy


def test_a_gang_and_its_data_need_only_a_ticket_and_a_keytab(install):
    with closing(Hadoop("kerberos")) as hadoop, hadoop.entered():
        keytab, ticket = (hadoop.directory / f"{USER}.{kind}" for kind in ("keytab", "ticket"))
        known = {"KRB5_CONFIG": str(hadoop.directory / "krb5.conf"), "KRB5CCNAME": str(ticket)}
        add = "clusters", "add", "safe", "--yarn", URL
        assert "run `kinit`" in install(**known).run(*add, code=2).stderr
        muster = install(**known, KRB5_CLIENT_KTNAME=str(keytab))
        assert "need a `principal`" in muster.run(*add, code=2).stderr
        muster.run(*add, "--principal", f"{USER}/{HUB}@TEST", "--keytab", f"file://{keytab}")
        place, on_it = f"hdfs:///user/{USER}/out", {"select": {"cluster": "safe"}}

        write = "echo $MUSTER_RANK >$MUSTER_OUTPUT_A/$MUSTER_RANK"
        writer = muster.finish(write, replicas=2, outputs={"a": place}, **on_it)
        reader = muster.finish("cat $MUSTER_INPUT_A/*", inputs={"a": place}, **on_it)

        assert (writer.state, reader.state) == ("succeeded", "succeeded"), writer.reason
        assert muster.client.logs(reader).endswith("0\n1\n")
        assert hadoop.hdfs("GET", "/", "LISTSTATUS").status_code == 401
