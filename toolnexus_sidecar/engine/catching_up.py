"""The start of a step: brings a session's state up to the store's newest page, and tells its audience what is new."""

from toolnexus_sidecar.core.ready import changed_handles
from toolnexus_sidecar.core.records import Page, Record
from toolnexus_sidecar.core.state import Session
from toolnexus_sidecar.core.views import handle_view
from toolnexus_sidecar.engine.context import Context
from toolnexus_sidecar.engine.stored_state import PAGES_WITHIN_A_STEP, StoredState
from toolnexus_sidecar.engine.watch.audience import Audience
from toolnexus_sidecar.store.base import Transaction
from toolnexus_sidecar.store.errors import Raced, Unreadable
from toolnexus_sidecar.store.queries import Head, Queries


class SessionErased(Exception):
    """The session that was in memory is no longer in the store. Another may have its id by now."""


class PagesForgotten(Exception):
    """The store has fewer of the session's pages than were published, as after a failover to a standby that lagged."""


class CatchUp:
    def __init__(self, context: Context, session_id: str, stored: StoredState, audience: Audience) -> None:
        self._context = context
        self._session_id = session_id
        self._stored = stored
        self._audience = audience
        # The records that were folded since the last step. None where there were too many, or the state was loaded.
        self.new_records: list[Record] | None = []
        # A write failed, and may have been stored all the same. Only a later write settles that.
        self.write_in_doubt = False

    async def begin(self, *, write: bool, lease_epoch: int) -> Transaction:
        """Begins the step's transaction. A session that is far behind catches up first, while nothing is locked."""
        stored = self._stored
        await stored.discard_damaged_snapshot(self._audience.feed.uid)
        while True:
            if stored.is_stale:
                stored.drop()
            transaction = await self._context.cluster.begin(
                self._session_id, write=write, want_head=stored.session is None, lease_epoch=lease_epoch
            )
            head = transaction.head
            is_far_behind = head is not None and stored.pages_behind(head) > PAGES_WITHIN_A_STEP
            if not (is_far_behind or stored.is_stale):
                return transaction
            await transaction.close()
            if head and is_far_behind:
                try:
                    await self._go_to(head, self._context.store.queries, is_long=True)
                except Raced:
                    # Another replica has got further meanwhile, and its snapshot is the better place to start.
                    stored.drop()

    async def finish(self, transaction: Transaction) -> Session:
        """Folds the last few pages within the transaction, and gives the state as it is stored."""
        if transaction.head:
            await self._go_to(transaction.head, transaction.queries, is_long=False)
        assert self._stored.session is not None
        return self._stored.session

    async def _go_to(self, head: Head, queries: Queries, *, is_long: bool) -> None:
        feed = self._audience.feed
        if feed.uid not in ("", head.uid):
            raise SessionErased
        if head.position < feed.position:
            raise PagesForgotten
        if not head.uid:
            self._stored.session = Session(self._session_id)
            return
        # The pages of a first load are history, and no news for anyone.
        is_followed = bool(feed.uid) or self.write_in_doubt
        feed.uid = head.uid
        if is_long or self._stored.session is None or self._stored.session.uid != head.uid:
            self.new_records = None
            self._audience.waiters.mark_all()

        def on_page(page: Page, size: int) -> None:
            if self.new_records is not None:
                self.new_records += page.records
            if is_followed and page.position > feed.position:
                self._announce(session, page)
            feed.publish(session, page, size)

        try:
            session = await self._stored.load(head, queries)
            feed.skip_to(session)
            await self._stored.fold_up_to(session, head, queries, on_page, is_long=is_long)
        except Unreadable:
            if (await queries.head(self._session_id)).uid != head.uid:
                raise SessionErased from None
            raise

    def _announce(self, session: Session, page: Page) -> None:
        """For a page of another replica, or of a commit of this process that had seemed to fail."""
        handles = changed_handles(session, page.records)
        self._audience.waiters.mark(handle.id for handle in handles)
        self._context.cluster.handles_caught_up(handle_view(session, handle) for handle in handles if handle.parent_id)
        self._context.sources.pass_on_declined_answers(self._session_id, page)
