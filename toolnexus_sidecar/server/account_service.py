"""AccountService, and the account that another service's call names."""

from typing import Annotated

from msgspec import Meta

from toolnexus_sidecar.core.accounts import Account, Period
from toolnexus_sidecar.core.errors import invalid
from toolnexus_sidecar.core.validation import check_at_least, check_session_id
from toolnexus_sidecar.core.values import END_OF_TIME, Usage
from toolnexus_sidecar.engine.engine import Engine
from toolnexus_sidecar.server import inbound, outbound, paging
from toolnexus_sidecar.server.rpc import Rpc
from toolnexus_sidecar.store.account_reads import AccountView, SpendKey
from toolnexus_sidecar.v1 import account_pb2 as pb

_PERIODS = {pb.PERIOD_UNSPECIFIED: Period.EVER, pb.PERIOD_DAY: Period.DAY, pb.PERIOD_MONTH: Period.MONTH}
_PERIOD_NUMBERS = {period: number for number, period in _PERIODS.items()}
# PostgreSQL takes no text with a NUL.
_Name = Annotated[str, Meta(pattern="^[^\x00]*$")]
_SpendPlace = tuple[_Name, Annotated[int, Meta(ge=0, le=END_OF_TIME)], _Name]
_FIRST_SPEND: SpendKey = ("", 0, "")


def account_id(field: str, given: str) -> str:
    check_session_id(field, given)
    return given


async def named_account(engine: Engine, given: str) -> Account | None:
    return await engine.funds.named(account_id("account", given)) if given else None


def _account(given: pb.Account) -> Account:
    if given.period not in _PERIODS:
        raise invalid("account.period", f"has the unknown value {given.period}")
    ceilings = {name: inbound.optional(given, name) for name in ("max_cost_micros", "max_tokens")}
    for name, ceiling in ceilings.items():
        check_at_least(f"account.{name}", ceiling)
    return Account(account_id("account.id", given.id), **ceilings, period=_PERIODS[given.period])


def _message(view: AccountView) -> pb.Account:
    account = view.account
    return pb.Account(
        id=account.id,
        max_cost_micros=account.max_cost_micros,
        max_tokens=account.max_tokens,
        period=_PERIOD_NUMBERS[account.period],
        usage=outbound.usage(view.usage),
        reserved_cost_micros=view.reserved.cost_micros,
        reserved_tokens=view.reserved.tokens,
    )


def _spend(key: SpendKey, usage: Usage) -> pb.Spend:
    account, day, model = key
    return pb.Spend(account=account, day=outbound.timestamp(day), model=model, usage=outbound.usage(usage))


class AccountService:
    def __init__(self, engine: Engine) -> None:
        self._funds = engine.funds

    async def PutAccount(self, request: pb.PutAccountRequest, rpc: Rpc) -> pb.PutAccountResponse:
        account = _account(request.account)
        ceilings = {"max_cost_micros": account.max_cost_micros, "max_tokens": account.max_tokens}
        putting = self._funds.put(account)
        await rpc.audited(putting, "put account", account=account.id, **ceilings, period=account.period)
        return pb.PutAccountResponse(account=_message(await self._funds.get(account.id)))

    async def GetAccount(self, request: pb.GetAccountRequest, rpc: Rpc) -> pb.GetAccountResponse:
        return pb.GetAccountResponse(account=_message(await self._funds.get(account_id("id", request.id))))

    async def ListAccounts(self, request: pb.ListAccountsRequest, rpc: Rpc) -> pb.ListAccountsResponse:
        most = paging.page_size(request.page_size)
        views = await self._funds.listed(paging.place("accounts", request.page_token, _Name, ""), most + 1)
        page, rest = paging.fill(((view.account.id, _message(view)) for view in views), most)
        return pb.ListAccountsResponse(accounts=page, next_page_token=paging.token("accounts", rest))

    async def DeleteAccount(self, request: pb.DeleteAccountRequest, rpc: Rpc) -> pb.DeleteAccountResponse:
        await rpc.audited(self._funds.delete(account_id("id", request.id)), "delete account", account=request.id)
        return pb.DeleteAccountResponse()

    async def ListSpend(self, request: pb.ListSpendRequest, rpc: Rpc) -> pb.ListSpendResponse:
        most = paging.page_size(request.page_size)
        first = paging.place("spend", request.page_token, _SpendPlace, _FIRST_SPEND)
        since_seconds, _ = inbound.timestamp("since", request.since)
        wanted = request.account and account_id("account", request.account)
        rows = await self._funds.spend(wanted, since_seconds * 1000, first, most + 1)
        page, rest = paging.fill(((key, _spend(key, usage)) for key, usage in rows), most)
        return pb.ListSpendResponse(spend=page, next_page_token=paging.token("spend", rest))
