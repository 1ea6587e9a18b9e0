"""Runs each check on a real model. `make test-model` gives it the paths of llama-server and of a GGUF file."""

import sys

from tests.real_model import long_conversation, tool_calls
from tests.real_model.servers import llama_server


def main(program, weights):
    problems = []
    for part in (tool_calls, long_conversation):
        with llama_server(program, weights, part.WINDOW) as llama:
            problems += part.check(llama)
    if problems:
        sys.exit("\n".join(problems))
    print("Every check passed.")


if __name__ == "__main__":
    main(*sys.argv[1:])
