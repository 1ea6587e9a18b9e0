"""The line on which the console asks for a text, or for consent."""

import random
from collections.abc import Callable

from rich.text import Text
from textual.widgets import Input

from toolnexus_sidecar.cli.terminal import spaced


class Questions(Input):
    """It is hidden unless a question is open. `changed` is called when one opens or closes."""

    def __init__(self, changed: Callable[[], None]) -> None:
        # What is typed or pasted is drawn as it is, so it may hold no control character.
        super().__init__(compact=True, restrict=r"[^\x00-\x1f\x7f-\x9f]*")
        self.display = False
        self.cursor_blink = False
        self.question = Text()
        self._changed = changed
        self._then: Callable[[str], None] | None = None

    def ask(self, question: Text, then: Callable[[str], None]) -> None:
        self._open(question, then)
        self.screen.set_focus(self)

    def confirm(self, deed: Text, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
        """Consent is a number that only the screen shows, which no held key or pasted text can supply.

        A fixed key or word would not do: a terminal need not mark a paste, and it then looks like typing.
        """
        code = "".join(random.sample("123456789", 3))
        how = Text.assemble("Type ", (code, "bold yellow"), " and Enter:")
        self.ask(spaced(deed, how, gap="\n"), lambda typed: then() if typed.strip() == code else otherwise())

    def withdraw(self) -> None:
        self.screen.set_focus(None)
        self._open(Text(), None)

    def _open(self, question: Text, then: Callable[[str], None] | None) -> None:
        self.question = question
        self._then = then
        self.value = ""
        self.display = then is not None
        self._changed()

    def restricted(self) -> None:
        """Textual would ring the bell."""

    async def action_submit(self) -> None:
        if then := self._then:
            typed = self.value
            self.withdraw()
            then(typed)
