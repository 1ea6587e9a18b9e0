"""What a store raises. Each driver's own errors are translated where its statements run."""


class CannotOpen(Exception):
    """One message for the operator."""


class StoreFailed(Exception):
    """The store cannot be read or written now. A commit that fails this way may still have taken effect."""


class Raced(Exception):
    """Nothing was stored, because another replica got there first or a connection was lost. Take the step again."""


class AccountRefused(Raced):
    """Nothing was stored, because an account's row did not allow it: see `store/accounts.py`."""


class Unreadable(Exception):
    """What is stored for one session is damaged."""


class BadSnapshot(Unreadable):
    """The damage is in a session's snapshot or history, which can be made again from its journal."""


class AttachmentGone(Exception):
    """The last session that had an attachment has been erased. Where this comes from a commit, nothing was stored."""
