"""Which part of a handle's transcript its model is shown, what is left out of that, and a compaction that changes it.

The transcript itself only ever grows. These values are stored in records, so they are part of the store's format.
"""

from enum import StrEnum
from typing import NamedTuple

from msgspec.structs import replace

from toolnexus_sidecar.core.values import Failure, Value


class Position(NamedTuple):
    """A place in a transcript: a task's number, and an index into that task's entries."""

    task: int
    entry: int = 0

    def shifted(self, tasks: int) -> "Position":
        return Position(self.task + tasks, self.entry)


class Omit(StrEnum):
    # The images and documents of all results, for one model. The position does not matter.
    RESULT_FILES = "result files"
    # The images and documents of the inputs before a position, for one model.
    INPUT_FILES = "input files"
    # The inputs between two positions, which no reply had followed.
    INPUTS = "inputs"
    # The results of the reply at a position.
    RESULTS = "results"
    # The middle of each long result of the reply at a position.
    LONG_RESULTS = "long results"


class Omission(Value, frozen=True):
    """Something that a provider would not take. The model is shown a note in its place, unless it is an input."""

    what: Omit
    position: Position
    # The name under `models` of the one that refused the files.
    model: str = ""
    # For long results: how much of each is shown.
    most_bytes: int = 0
    # For inputs: where they begin. They end before `position`.
    since: Position | None = None

    @property
    def is_for_files(self) -> bool:
        return self.what in (Omit.RESULT_FILES, Omit.INPUT_FILES)

    def shifted(self, tasks: int) -> "Omission":
        return replace(self, position=self.position.shifted(tasks), since=self.since and self.since.shifted(tasks))

    def is_replaced_by(self, newer: "Omission") -> bool:
        is_same_place = self.is_for_files or self.position == newer.position
        return (self.what, self.model) == (newer.what, newer.model) and is_same_place


class Framing(Value, frozen=True):
    """The model is shown the Summary, then the inputs that stay word for word, and then all from `kept_from` on."""

    kept_from: Position = Position(1)
    # The inputs of this task and later ones stay word for word, even before `kept_from`.
    inputs_from: int = 1
    summary_at: Position | None = None
    # The replies before this were made after other messages than are shown now, which voids their signatures.
    intact_from: Position | None = None
    # A provider has refused the sealed reasoning of the replies before this: what it had encrypted or signed, to be
    # sent back to it.
    seals_valid_from: Position | None = None
    omissions: tuple[Omission, ...] = ()

    @property
    def first_task(self) -> int:
        """The oldest task that the model is shown anything of."""
        return min(self.kept_from.task, self.inputs_from)

    def omitting(self, omissions: tuple[Omission, ...], now: Position) -> "Framing":
        """With further omissions, for a request whose reply will be at `now`."""
        framing = self
        for new in omissions:
            others = (each for each in framing.omissions if not each.is_replaced_by(new))
            framing = replace(framing, omissions=(*others, new), intact_from=now)
        return framing

    def summarized(self, cut: "Cut", summary_at: Position) -> "Framing":
        in_force = tuple(each for each in self.omissions if each.is_for_files or each.position >= cut.kept_from)
        return replace(
            self,
            kept_from=cut.kept_from,
            inputs_from=cut.inputs_from,
            summary_at=summary_at,
            intact_from=summary_at,
            omissions=in_force,
        )

    def shifted(self, tasks: int) -> "Framing":
        """For a copy of the transcript whose tasks have other numbers."""
        return Framing(
            self.kept_from.shifted(tasks),
            self.inputs_from + tasks,
            self.summary_at and self.summary_at.shifted(tasks),
            self.intact_from and self.intact_from.shifted(tasks),
            self.seals_valid_from and self.seals_valid_from.shifted(tasks),
            tuple(each.shifted(tasks) for each in self.omissions),
        )


WHOLE = Framing()


class Size(Value, frozen=True):
    """About how large the messages of a request are."""

    tokens: int = 0
    text_bytes: int = 0
    attachment_bytes: int = 0
    # How many tokens a reservation allows for them, beside one for each byte of their text.
    allowance: int = 0

    @property
    def most_tokens(self) -> int:
        return self.text_bytes + self.allowance

    def __add__(self, other: "Size") -> "Size":
        return Size(
            self.tokens + other.tokens,
            self.text_bytes + other.text_bytes,
            self.attachment_bytes + other.attachment_bytes,
            self.allowance + other.allowance,
        )


NO_SIZE = Size()


class Cut(Value, frozen=True):
    """What the next Summary will stand for. The first two fields are as in Framing."""

    kept_from: Position
    inputs_from: int
    # The size of what the model will no longer be shown, an earlier Summary included.
    replaced_tokens: int


class Compacting(Value, frozen=True):
    """A compaction that is under way. It takes turns between planning a Cut and asking for its Summary."""

    # The provider's words, where it began because a request was too long.
    overflow: Failure | None
    # The windows of the task's model and of the one that writes the Summary. Zero where the config gives none.
    context_tokens: int
    writer_context_tokens: int
    # How much of the newest stays, and the most that one request for a Summary holds. The first plan sets them.
    keep_tokens: int = 0
    batch_tokens: int = 0
    # None while the next one is being planned.
    cut: Cut | None = None
    # The task's next request is smaller than it was when this began.
    has_shrunk: bool = False
    # A Summary was cut short, and was asked for again with a smaller batch. The next such one is taken as it is.
    was_cut_short: bool = False

    @property
    def has_sizes(self) -> bool:
        return self.batch_tokens > 0
