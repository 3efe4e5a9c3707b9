"""What a backend is made with, outside a server."""

from muster.backends.code import CodeStore
from muster.backends.protocol import BackendServices
from muster.backends.secrets import FileSecretStore, Secrets


def services_in(home, **others):
    return BackendServices(home, Secrets(FileSecretStore(home)), CodeStore(home), **others)
