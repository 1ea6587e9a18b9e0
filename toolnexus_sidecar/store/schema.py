"""The tables, as a list of migrations. A store's format is the number of them that it has had.

A released migration never changes. A new one goes at the end, with a store of the format before it in tests/stores/.
"""

from typing import NamedTuple

from toolnexus_sidecar.store.errors import CannotOpen


class Migration(NamedTuple):
    # With {name}, {bytes} and {keyed} for what the two databases spell differently.
    both: tuple[str, ...]
    postgres: tuple[str, ...] = ()


MIGRATIONS = (
    Migration(
        both=(
            # One row of what the journal implies, so that nothing is folded to find work. `due_at` is the first
            # deadline of a session with no running task, `idle_since` is set where retention applies, and `waiting`
            # has the tools of calls that no host has taken.
            """CREATE TABLE sidecar_sessions (
                uid {name} PRIMARY KEY, id {name} NOT NULL UNIQUE, position BIGINT NOT NULL, sequence BIGINT NOT NULL,
                active INTEGER NOT NULL, due_at BIGINT, idle_since BIGINT, waiting TEXT) {keyed}""",
            "CREATE INDEX sidecar_sessions_active ON sidecar_sessions (uid) WHERE active = 1",
            "CREATE INDEX sidecar_sessions_due ON sidecar_sessions (due_at) WHERE due_at IS NOT NULL",
            "CREATE INDEX sidecar_sessions_idle ON sidecar_sessions (idle_since) WHERE idle_since IS NOT NULL",
            # A row is a page; `sequence` is the session's after it.
            """CREATE TABLE sidecar_journal (
                uid {name}, sequence BIGINT, position BIGINT, body {bytes} NOT NULL,
                PRIMARY KEY (uid, sequence, position)) {keyed}""",
            # `requests` counts the open Requests of the handle's own calls.
            """CREATE TABLE sidecar_handles (
                uid {name}, ordinal INTEGER, agent {name} NOT NULL, state {name} NOT NULL,
                requests INTEGER NOT NULL DEFAULT 0, body {bytes} NOT NULL, PRIMARY KEY (uid, ordinal)) {keyed}""",
            "CREATE INDEX sidecar_handles_state ON sidecar_handles (state, uid, ordinal)",
            "CREATE TABLE sidecar_labels (uid {name}, label {bytes}, PRIMARY KEY (uid, label)) {keyed}",
            "CREATE INDEX sidecar_labels_label ON sidecar_labels (label, uid)",
            "CREATE TABLE sidecar_definitions (digest {name} PRIMARY KEY, body {bytes} NOT NULL)",
            "CREATE TABLE sidecar_uses (uid {name}, digest {name}, PRIMARY KEY (uid, digest)) {keyed}",
            "CREATE INDEX sidecar_uses_digest ON sidecar_uses (digest)",
            "CREATE TABLE sidecar_registry (kind {name}, name {name}, body {bytes} NOT NULL, PRIMARY KEY (kind, name))",
            "CREATE TABLE sidecar_meta (name {name} PRIMARY KEY, number BIGINT NOT NULL, padding {bytes})",
            "INSERT INTO sidecar_meta (name, number) VALUES ('registry', 0), ('probe', 0)",
        ),
        postgres=(
            """ALTER TABLE sidecar_sessions
                ADD owner TEXT, ADD epoch BIGINT NOT NULL DEFAULT 0, ADD lease_until BIGINT NOT NULL DEFAULT 0""",
            # The transaction that wrote the row: a pg_snapshot tells exactly which rows a reader has not seen.
            "ALTER TABLE sidecar_handles ADD written xid8 NOT NULL DEFAULT pg_current_xact_id()",
            "CREATE INDEX sidecar_handles_written ON sidecar_handles (written)",
            """CREATE TABLE sidecar_erased_handles (
                body BYTEA NOT NULL, written xid8 NOT NULL DEFAULT pg_current_xact_id(),
                erased_at TIMESTAMPTZ NOT NULL DEFAULT clock_timestamp())""",
            "CREATE INDEX sidecar_erased_handles_written ON sidecar_erased_handles (written)",
            # What a replica keeps alive: an invocation that its host runs, or a lease (uid/epoch) past its
            # `lease_until`. No command locks these rows, so none can keep a replica from renewing them. The key has
            # the collation of `uid`, or no look-up of a lease could use its index.
            "CREATE TABLE sidecar_holds (held {name} PRIMARY KEY, held_until BIGINT NOT NULL)",
        ),
    ),
    # Records also have new fields and tags, which a daemon of format 1 would misread. No stored row changes: a session
    # gets its first snapshot when it is next loaded.
    Migration(
        both=(
            # These two follow from the journal: see core/snapshots.py.
            """CREATE TABLE sidecar_snapshots (
                uid {name} PRIMARY KEY, version INTEGER NOT NULL, position BIGINT NOT NULL, body {bytes} NOT NULL)""",
            "CREATE TABLE sidecar_history (uid {name}, item {bytes}, body {bytes} NOT NULL, PRIMARY KEY (uid, item))",
            # The sessions that are erased, and whose rows in the other tables have yet to be deleted.
            "CREATE TABLE sidecar_erasing (uid {name} PRIMARY KEY) {keyed}",
            # When `due_at` was set. This finds the timers that were set before the clock was stepped back.
            "ALTER TABLE sidecar_sessions ADD due_set_at BIGINT",
            "CREATE INDEX sidecar_sessions_due_set ON sidecar_sessions (due_set_at) WHERE due_set_at IS NOT NULL",
            # The session's view, and its update_time. A session of format 1 gets them when it is first listed.
            "ALTER TABLE sidecar_sessions ADD body {bytes}",
            "ALTER TABLE sidecar_sessions ADD updated_at BIGINT",
            "CREATE INDEX sidecar_sessions_updated ON sidecar_sessions (updated_at, uid)",
            """CREATE TABLE sidecar_attachments (
                digest {name}, piece INTEGER, body {bytes} NOT NULL, PRIMARY KEY (digest, piece))""",
            """CREATE TABLE sidecar_attachment_uses (
                uid {name}, digest {name} NOT NULL, size BIGINT NOT NULL, PRIMARY KEY (uid, digest)) {keyed}""",
            "CREATE INDEX sidecar_attachment_uses_digest ON sidecar_attachment_uses (digest)",
            # See store/accounts.py. `used_*` sum the spend from `period_start` on.
            """CREATE TABLE sidecar_accounts (
                id {name} PRIMARY KEY, max_cost BIGINT, max_tokens BIGINT, period {name} NOT NULL,
                period_start BIGINT NOT NULL,
                used_cost BIGINT NOT NULL DEFAULT 0, used_tokens BIGINT NOT NULL DEFAULT 0,
                reserved_cost BIGINT NOT NULL DEFAULT 0, reserved_tokens BIGINT NOT NULL DEFAULT 0,
                waiter_since BIGINT NOT NULL DEFAULT 0, waiter_until BIGINT NOT NULL DEFAULT 0,
                allowed INTEGER NOT NULL DEFAULT 1 CHECK (allowed = 1)) {keyed}""",
            """CREATE TABLE sidecar_spend (
                account {name}, day BIGINT, model {name}, prompt BIGINT NOT NULL, completion BIGINT NOT NULL,
                cached BIGINT NOT NULL, cache_write BIGINT NOT NULL, reasoning BIGINT NOT NULL,
                requests BIGINT NOT NULL, cost BIGINT, PRIMARY KEY (account, day, model)) {keyed}""",
            "ALTER TABLE sidecar_sessions ADD account {name}",
            """CREATE INDEX sidecar_sessions_account ON sidecar_sessions (account, updated_at, uid)
                WHERE account IS NOT NULL""",
            # What listings filter by, and when the handle's oldest open Request was opened. A handle of format 1 gets
            # them when they are first read.
            "ALTER TABLE sidecar_handles ADD last_status {name}",
            "ALTER TABLE sidecar_handles ADD updated_at BIGINT",
            "ALTER TABLE sidecar_handles ADD asked_at BIGINT",
            "CREATE INDEX sidecar_handles_unfilled ON sidecar_handles (uid, ordinal) WHERE updated_at IS NULL",
        ),
        postgres=(
            # One random number. A crash or a failover empties an unlogged table, so a replica can tell those from a
            # connection that was merely closed.
            "CREATE UNLOGGED TABLE sidecar_boot (one INTEGER PRIMARY KEY, token BIGINT NOT NULL)",
            # For each replica, an advisory lock that one of its connections holds, and that so ends with its process.
            """CREATE UNLOGGED TABLE sidecar_lifelines (
                lock BIGINT PRIMARY KEY, replica TEXT NOT NULL, server_started TIMESTAMPTZ NOT NULL)""",
            # Images and PDFs are compressed already.
            "ALTER TABLE sidecar_attachments ALTER body SET STORAGE EXTERNAL",
        ),
    ),
)


def pending_statements(found: int, *, postgres: bool, where: str) -> list[str]:
    """What brings a store of the format `found` up to date."""
    if found > len(MIGRATIONS):
        raise CannotOpen(
            f"{where} has the format {found}, from a newer toolnexus-sidecar; this one reads up to "
            f"{len(MIGRATIONS)}. It was left as it is: run the newer version"
        )
    words = {"name": "TEXT", "bytes": "BLOB", "keyed": "WITHOUT ROWID"}
    if postgres:
        words = {"name": 'TEXT COLLATE "C"', "bytes": "BYTEA", "keyed": ""}
    return [
        statement.format(**words)
        for migration in MIGRATIONS[found:]
        for statement in (*migration.both, *(migration.postgres if postgres else ()))
    ]
