"""A shared server's secrets are in its database, and only its token decrypts them."""

from contextlib import closing
from dataclasses import replace

import pytest

from muster.model.errors import NotFound
from muster.store import Store
from muster.store.auth.secret_crypto import EncryptedSecretStore
from tests.support.shared import NODES, OPERATOR, SharedServer

VALUE = "line one\nzwölf 8f3a1c"


def test_a_value_decrypts_only_with_its_token_and_in_its_own_row(database):
    with closing(Store(database)) as store:
        secret_store = EncryptedSecretStore(store.secrets, ["one"])
        secret_store.put("ann", "hub", "replaced")
        secret_store.put("ann", "hub", VALUE)
        store.secrets.put(replace(store.secrets.find("ann", "hub"), owner="bob"))

        assert (secret_store.read("ann", "hub"), secret_store.read("Ann", "hub")) == (VALUE, None)
        for reader, user in (
            (secret_store, "bob"),
            (EncryptedSecretStore(store.secrets, ["two"]), "ann"),
        ):
            with pytest.raises(NotFound, match="set it anew"):
                reader.read(user, "hub")

        EncryptedSecretStore(store.secrets, ["two", "one"]).reencrypt()
        assert EncryptedSecretStore(store.secrets, ["two"]).read("ann", "hub") == VALUE
        assert [secret_store.remove("ann", "hub") for _ in range(2)] == [True, False]


def test_a_leader_with_another_home_and_a_new_token_has_them(install, postgres):
    database, first, second = postgres.new_database(), install(), install()

    def start(installation, **options):
        nodes = installation.write("nodes.yaml", NODES)
        return SharedServer(installation, "--database", database, "--simulate", nodes, **options)

    leader = start(first)
    token = leader.token("ann")
    leader.client(token).set_secret("hub", VALUE)
    leader.stop()
    leader = start(second, tokens=("a-new-token-for-the-operator", OPERATOR))

    assert leader.client(token).check(command="true", secrets={"KEY": "hub"})
    assert leader.request(OPERATOR, "GET", "/v1/whoami").status_code == 401
    leader.stop()
    with closing(Store(database)) as store:
        assert "8f3a1c" not in repr(store.secrets.find("ann", "hub"))
        secret_store = EncryptedSecretStore(store.secrets, ["a-new-token-for-the-operator"])
        assert secret_store.read("ann", "hub") == VALUE
    files = [path for path in first.home.path.rglob("*") if path.is_file()]
    assert not any(b"8f3a1c" in path.read_bytes() for path in files)
