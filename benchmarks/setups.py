"""The subjects that can be compared, by the names that --only and results.json give them."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Setup:
    title: str
    # "sidecar", or the name of a peer.
    program: str = "sidecar"
    # Whether the caller takes the answer's deltas.
    stream: bool = False
    tls: bool = False
    # The rest are the sidecar's alone.
    plain_rpcs: bool = False
    style: str = "openai"
    model_streams: bool = True

    @property
    def is_sidecar(self) -> bool:
        return self.program == "sidecar"

    @property
    def is_temporal(self) -> bool:
        return self.program.startswith("temporal")


SIDECAR = Setup("Sidecar")
TLS_SUFFIX = "-tls"

_STREAMING_SIDECAR = Setup("Sidecar, streaming to the host", stream=True)
_UNARY_PEERS = {
    name: Setup(title, name)
    for name, title in {
        "langgraph": "LangGraph, durable",
        "temporal": "Temporal dev server, activities",
        "temporal-local": "Temporal dev server, local activities",
        "agents-sdk": "OpenAI Agents SDK",
        "pydantic-ai": "Pydantic AI",
        "toolnexus": "toolnexus in process",
        "toolnexus-pool": "toolnexus, large thread pool",
    }.items()
}

# Those of the small run.
SMALL = {
    "sidecar": SIDECAR,
    "sidecar-stream": _STREAMING_SIDECAR,
    "sidecar-rpc": Setup("Sidecar, a host on plain RPCs", plain_rpcs=True),
    **_UNARY_PEERS,
}

REALISTIC_PLAIN = {
    "sidecar-stream": replace(SIDECAR, stream=True),
    "sidecar-stream-rpc": Setup("Sidecar, a host on plain RPCs", stream=True, plain_rpcs=True),
    "sidecar-stream-anthropic": Setup("Sidecar, Anthropic style", stream=True, style="anthropic"),
    "sidecar-stream-responses": Setup("Sidecar, Responses style", stream=True, style="responses"),
    **{
        f"{name}-stream": replace(_UNARY_PEERS[name], stream=True)
        for name in ("langgraph", "agents-sdk", "pydantic-ai")
    },
    "sidecar": SIDECAR,
    "sidecar-anthropic": Setup("Sidecar, Anthropic style", style="anthropic"),
    "sidecar-responses": Setup("Sidecar, Responses style", style="responses"),
    "sidecar-whole": Setup("Sidecar, not at its defaults: stream: false", model_streams=False),
    # On its default pool, toolnexus could not have ten requests in flight on a small machine.
    **{name: setup for name, setup in _UNARY_PEERS.items() if name != "toolnexus"},
}
# What TLS adds does not depend on the style, so only one style is measured over it.
REALISTIC = REALISTIC_PLAIN | {
    name + TLS_SUFFIX: replace(setup, tls=True) for name, setup in REALISTIC_PLAIN.items() if setup.style == "openai"
}

NAMES = tuple(SMALL | REALISTIC)
SIDECARS = tuple(name for name, setup in (SMALL | REALISTIC).items() if setup.is_sidecar)
