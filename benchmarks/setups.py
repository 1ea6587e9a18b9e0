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

_PEERS = {
    name: Setup(title, name)
    for name, title in {
        "langgraph": "LangGraph, durable",
        "temporal": "Temporal dev server, activities",
        "temporal-local": "Temporal dev server, local activities",
        "agents-sdk": "OpenAI Agents SDK",
        "pydantic-ai": "Pydantic AI",
        "toolnexus": "toolnexus in process",
    }.items()
}

# Subjects take their samples in these orders. The sidecar is next to LangGraph, against which it has its targets.
SMALL = {
    "sidecar": SIDECAR,
    **_PEERS,
    "sidecar-stream": Setup("Sidecar, streaming to the host", stream=True),
    "sidecar-rpc": Setup("Sidecar, a host on plain RPCs", plain_rpcs=True),
}
_REALISTIC_PLAIN = {
    "sidecar-stream": replace(SIDECAR, stream=True),
    **{f"{name}-stream": replace(setup, stream=True) for name, setup in _PEERS.items() if not setup.is_temporal},
    "sidecar-stream-rpc": Setup("Sidecar, a host on plain RPCs", stream=True, plain_rpcs=True),
    "sidecar-stream-anthropic": Setup("Sidecar, Anthropic style", stream=True, style="anthropic"),
    "sidecar-stream-responses": Setup("Sidecar, Responses style", stream=True, style="responses"),
    "sidecar": SIDECAR,
    **_PEERS,
    "sidecar-whole": Setup("Sidecar, stream: false (not its default)", model_streams=False),
    "sidecar-anthropic": Setup("Sidecar, Anthropic style", style="anthropic"),
    "sidecar-responses": Setup("Sidecar, Responses style", style="responses"),
}
# What TLS adds does not depend on the style, so only one style is measured over it.
REALISTIC = _REALISTIC_PLAIN | {
    name + TLS_SUFFIX: replace(setup, tls=True) for name, setup in _REALISTIC_PLAIN.items() if setup.style == "openai"
}

NAMES = tuple(SMALL | REALISTIC)
SIDECARS = tuple(name for name, setup in (SMALL | REALISTIC).items() if setup.is_sidecar)
