"""A job's own TLS identity, for a server that knows no other way to keep strangers out.

It follows from the job's secret, so its tasks and the proxy have the same one, and none is stored.
"""

from __future__ import annotations

import base64
import hashlib
import ssl
import tempfile
from datetime import datetime
from functools import lru_cache

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import pkcs12

_PEM = serialization.Encoding.PEM


@lru_cache(maxsize=16)
def keystore(secret: str) -> str:
    """PKCS #12 in Base64, with the secret as its password."""
    locked = serialization.BestAvailableEncryption(secret.encode())
    store = pkcs12.serialize_key_and_certificates(b"job", *_identity(secret), None, locked)
    return base64.b64encode(store).decode()


@lru_cache(maxsize=16)
def pem(secret: str) -> str:
    """The key, with no password, and then the certificate."""
    key, certificate = _identity(secret)
    plain = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return (plain + certificate.public_bytes(_PEM)).decode()


def client_context(secret: str) -> ssl.SSLContext:
    key, certificate = _identity(secret)
    locked = serialization.BestAvailableEncryption(secret.encode())
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False  # it trusts this one certificate, at any address
    context.load_verify_locations(cadata=certificate.public_bytes(_PEM).decode())
    with tempfile.NamedTemporaryFile() as file:
        file.write(key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, locked))
        file.write(certificate.public_bytes(_PEM))
        file.flush()
        context.load_cert_chain(file.name, password=secret)
    return context


def _identity(secret: str) -> tuple[ec.EllipticCurvePrivateKey, x509.Certificate]:
    number = int.from_bytes(hashlib.sha256(f"tls {secret}".encode()).digest()[:31]) + 1
    key = ec.derive_private_key(number, ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "Muster job")])
    valid = datetime(2020, 1, 1), datetime(9999, 12, 31)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *valid)
    return key, builder.sign(key, hashes.SHA256(), ecdsa_deterministic=True)
