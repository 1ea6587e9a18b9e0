"""AgentService and VocabularyService."""

from typing import Any

from toolnexus_sidecar import vocabulary
from toolnexus_sidecar.core.validation import check_name
from toolnexus_sidecar.engine.engine import Engine
from toolnexus_sidecar.server import inbound, outbound, paging
from toolnexus_sidecar.server.rpc import Rpc
from toolnexus_sidecar.v1 import agent_pb2, vocabulary_pb2

# It goes up by one with each release that adds to the contract. docs/upgrading.md lists what each revision added.
CONTRACT_REVISION = 1


class AgentService:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def PutAgent(self, request: agent_pb2.PutAgentRequest, rpc: Rpc) -> agent_pb2.PutAgentResponse:
        agent = await inbound.agent("agent", request.agent, self._engine.checker)
        await rpc.audited(self._engine.put_agent(agent), "put agent", agent=agent.name)
        return agent_pb2.PutAgentResponse()

    async def DeleteAgent(self, request: agent_pb2.DeleteAgentRequest, rpc: Rpc) -> agent_pb2.DeleteAgentResponse:
        check_name("name", request.name)
        await rpc.audited(self._engine.delete_agent(request.name), "delete agent", agent=request.name)
        return agent_pb2.DeleteAgentResponse()

    async def ListAgents(self, request: agent_pb2.ListAgentsRequest, rpc: Rpc) -> agent_pb2.ListAgentsResponse:
        most = paging.page_size(request.page_size)
        first = paging.place("agents", request.page_token, str, "")
        agents = (await self._engine.catalog()).agents
        page, rest = paging.fill(
            ((name, outbound.agent(agents[name])) for name in sorted(agents) if name >= first), most
        )
        return agent_pb2.ListAgentsResponse(agents=page, next_page_token=paging.token("agents", rest))


def _terms(enum: Any, texts: tuple[str, ...]) -> list[vocabulary_pb2.Term]:
    rows = zip((item for item in enum.items() if item[1]), texts, strict=True)
    return [vocabulary_pb2.Term(number=number, name=name, canonical=text) for (name, number), text in rows]


class VocabularyService:
    def __init__(self) -> None:
        # A host package asks for it before each call that has a field of a later revision.
        self._vocabulary = vocabulary_pb2.GetVocabularyResponse(
            task_statuses=_terms(vocabulary_pb2.TaskStatus, vocabulary.TASK_STATUSES),
            run_statuses=_terms(vocabulary_pb2.RunStatus, vocabulary.RUN_STATUSES),
            limits=_terms(vocabulary_pb2.Limit, vocabulary.LIMITS),
            handle_states=_terms(vocabulary_pb2.HandleState, vocabulary.HANDLE_STATES),
            contract_revision=CONTRACT_REVISION,
        )

    async def GetVocabulary(
        self, request: vocabulary_pb2.GetVocabularyRequest, rpc: Rpc
    ) -> vocabulary_pb2.GetVocabularyResponse:
        return self._vocabulary
