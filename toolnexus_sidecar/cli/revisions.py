"""Which revision of the contract the daemon speaks. An older daemon ignores a newer field in silence."""

import click

from toolnexus_sidecar.cli import escaping
from toolnexus_sidecar.cli.connection import Connection
from toolnexus_sidecar.v1 import vocabulary_pb2, vocabulary_pb2_grpc

# This revision added attachments, retry, steering, a run's handle, ListSessions and GetModelRequest.
CONVERSATIONS = 1


def of_daemon(connection: Connection) -> int:
    rpc = vocabulary_pb2_grpc.VocabularyServiceStub(connection.channel).GetVocabulary
    return connection.call(rpc, vocabulary_pb2.GetVocabularyRequest()).contract_revision


def require(connection: Connection, needed: int, feature: str) -> None:
    """Fails where the daemon is too old for `feature`, which is named as the user typed it."""
    if (revision := of_daemon(connection)) < needed:
        problem = f"{feature} needs contract revision {needed}, and the daemon at {connection.address} has {revision}"
        raise click.ClickException(escaping.line(f"{problem}; upgrade the daemon"))
