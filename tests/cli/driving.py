"""The command line as a user meets it: in this process, in a pipe, or on a pseudo-terminal."""

import contextlib
import json
import os
import pty
import re
import shlex
import signal
import subprocess
import termios
import threading

import pyte
from click.testing import CliRunner

from tests.support.contract import eventually
from tests.support.daemon import COMMAND, clean_environment
from toolnexus_sidecar.cli import _group

# All that the commands themselves send a terminal: colours, the cursor and the other screen.
OWN_SEQUENCES = re.compile(r"\x1b\[(?:[0-9;]*m|\?25[hl]|\?1049[hl])")
# The console also moves the cursor, and sets modes: wrapping, the pointer, focus, pastes and the keyboard's protocol.
_CONSOLE_MODES = re.compile(r"\x1b\[(?:\?(?:7|100[0346]|1015|2004)[hl]|\?20(?:26|48)\$p|>\d+u|<u)|\x1b\]22;default\x07")
_MOVE = r"\x1b\[\d+;\d+H"


def invoke(*arguments, stdin=None, **environment):
    unset = {name: None for name in os.environ if name.startswith("TOOLNEXUS_")}
    return CliRunner().invoke(_group, arguments, stdin, unset | environment, catch_exceptions=False)


def objects(text):
    return [json.loads(line) for line in text.splitlines()]


def suggested(text, name):
    """The arguments of the one command of that name that `text` suggests, on a line of its own or in backquotes."""
    [command] = re.findall(rf"toolnexus-sidecar ({name} [^`\n]*)", text)
    return shlex.split(command)


def timeless(transcript):
    """A transcript's lines without their indent, days, times, durations, tokens and costs."""
    figures = r"(\d+ tokens?(, cost [\d.]+)?|[\d.]+ m?s)"
    text = re.sub(rf", {figures}| \({figures}\)", "", transcript)
    return re.sub(r"^\d{4}-\d\d-\d\d\n|^  [\d: ]{9}", "", text, flags=re.MULTILINE).splitlines()


class Process:
    """Its stdout and stderr go to one pipe or, given a `size` in rows and columns, to a terminal."""

    def __init__(self, *arguments, size=None, **environment):
        self._ours, theirs = pty.openpty() if size else os.pipe()
        if size:
            termios.tcsetwinsize(theirs, size)
        unset = ("COLUMNS", "LINES", "NO_COLOR", "TTY_COMPATIBLE")
        inherited = {name: value for name, value in clean_environment().items() if name not in unset}
        self.process = subprocess.Popen(
            [*COMMAND, *arguments],
            stdin=theirs if size else subprocess.DEVNULL,
            stdout=theirs,
            stderr=theirs,
            env=inherited | {"TERM": "xterm-256color", "PYTHONUTF8": "1"} | environment,
            start_new_session=True,
        )
        os.close(theirs)
        self._bytes = b""
        self._screen = pyte.Screen(*reversed(size or (1, 1)))
        self._emulator = pyte.Stream(self._screen)
        self._emulated = 0
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        # A terminal whose other side has closed fails with EIO.
        with contextlib.suppress(OSError):
            while data := os.read(self._ours, 65536):
                self._bytes += data

    @property
    def raw(self):
        return self._bytes.decode(errors="replace").replace("\r\n", "\n")

    @property
    def text(self):
        text = OWN_SEQUENCES.sub("", self.raw)
        return re.sub(_MOVE, "\n", _CONSOLE_MODES.sub("", text)) if "\x1b[?1049h" in self.raw else text

    @property
    def frame(self):
        """The lines of the console's screen, after its latest whole update. Each ends with a move of the cursor."""
        new = self._bytes[self._emulated :]
        if re.search(f"{_MOVE}$".encode(), new):
            self._emulator.feed(_CONSOLE_MODES.sub("", new.decode()))
            self._emulated += len(new)
        return [line.rstrip() for line in self._screen.display]

    @property
    def cursor(self):
        """As of the last `frame`."""
        return self._screen.cursor

    def shows(self, wanted):
        self._until(lambda: wanted in self.text)

    def draws(self, wanted):
        return self._until(lambda: wanted in "\n".join(frame := self.frame) and frame)

    def _until(self, look):
        try:
            return eventually(look, 60)
        except AssertionError:
            raise AssertionError(f"it never appeared in:\n{self.text[-3000:]}\n" + "\n".join(self.frame)) from None

    def echoes(self):
        return bool(termios.tcgetattr(self._ours)[3] & termios.ECHO)

    def press(self, keys):
        os.write(self._ours, keys.encode(errors="surrogateescape"))

    def number(self):
        """The one that the console asks for."""
        return re.search(r"Type (\d+) and Enter", "\n".join(self.draws("and Enter:")))[1]

    def consent(self):
        self.press(f"{self.number()}\r")

    def finish(self, number=None):
        """Gives the exit code, after sending any signal."""
        if number:
            self.process.send_signal(number)
        code = self.process.wait(100)
        self._reader.join(30)
        assert "Traceback" not in self.text
        return code

    def close(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._reader.join(30)
        os.close(self._ours)
