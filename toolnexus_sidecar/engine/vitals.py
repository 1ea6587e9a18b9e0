"""What holds work up in this process now."""

from typing import NamedTuple

from toolnexus_sidecar.engine.effects.source_worker import SourceStatus


class Vitals(NamedTuple):
    sources: list[SourceStatus]
    # The open ServeTools streams, without those that are draining.
    connected_hosts: int
    # By tool, the invocations that no host or source has taken. One may wait on several replicas at once.
    waiting_calls: dict[str, int]
    # For each name under `models`, whether requests avoid it now.
    cooling_down: dict[str, bool]
    # How many accounts have refused a request in the last ten minutes, and have not paid for one or been put since.
    exhausted_accounts: int
