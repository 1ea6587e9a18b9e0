"""Which revision of the contract the daemon speaks. An older daemon ignores a newer field in silence."""

import click

from toolnexus_sidecar.cli import escaping
from toolnexus_sidecar.cli.connection import Connection
from toolnexus_sidecar.v1 import vocabulary_pb2, vocabulary_pb2_grpc

# The revision that has every field and RPC that the commands use. The first release has revision 0.
CURRENT = 1


def of_daemon(connection: Connection) -> int:
    rpc = vocabulary_pb2_grpc.VocabularyServiceStub(connection.channel).GetVocabulary
    return connection.call(rpc, vocabulary_pb2.GetVocabularyRequest()).contract_revision


def require(connection: Connection, feature: str) -> None:
    """Fails where the daemon is too old for `feature`, which is named as the user typed it."""
    if (revision := of_daemon(connection)) < CURRENT:
        problem = f"{feature} needs contract revision {CURRENT}, and the daemon at {connection.address} has {revision}"
        raise click.ClickException(escaping.line(f"{problem}; upgrade the daemon"))
