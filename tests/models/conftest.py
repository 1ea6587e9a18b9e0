import asyncio
import datetime
import ipaddress
import os
import ssl

import pytest
import uvloop
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.models.wire import Driver
from toolnexus_sidecar import transport
from toolnexus_sidecar.config.models import ModelConfig
from toolnexus_sidecar.models import make_model


@pytest.fixture
def drivers(model, monkeypatch):
    """Makes adapters in this process, on the mock's real socket. Keywords are keys of a model's config."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    made = []
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:

        def make(style="openai", **settings):
            made.append(make_model(ModelConfig(**model.settings(style, **settings))))
            return Driver(made[-1], model, runner)

        yield make
        for adapter in made:
            runner.run(adapter.close())


@pytest.fixture
def openai(drivers):
    return drivers("openai")


@pytest.fixture
def responses(drivers):
    return drivers("responses")


@pytest.fixture
def anthropic(drivers):
    return drivers("anthropic")


@pytest.fixture
def tls(tmp_path):
    """A server's context, whose self-signed certificate is cert.pem."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=test")
    valid = datetime.datetime(2000, 1, 1), datetime.datetime(2200, 1, 1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *valid)
    addresses = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = builder.add_extension(addresses, critical=False).sign(key, hashes.SHA256())
    (tmp_path / "cert.pem").write_bytes(certificate.public_bytes(Encoding.PEM))
    (tmp_path / "key.pem").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    transport._trusted_roots.cache_clear()
    yield context
    transport._trusted_roots.cache_clear()
