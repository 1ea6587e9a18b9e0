"""Holds a reply against its task's schemas, and mends the slips in its calls before a guard or a person sees them."""

import asyncio

from msgspec.structs import replace

from toolnexus_sidecar.core.definitions import Agent, Toolset
from toolnexus_sidecar.core.rules.turns import Review
from toolnexus_sidecar.core.values import Finish, ModelCall, Reply
from toolnexus_sidecar.models.answers import is_call_as_text, typed_answer
from toolnexus_sidecar.schemas.checker import TOO_COSTLY, Checker
from toolnexus_sidecar.schemas.json_text import BadJson, parse, parse_object
from toolnexus_sidecar.schemas.portable import Dialect, shown_schema

# A reply may have thousands, and other sessions must get their turn.
_CALLS_AT_ONCE = 16


async def review(
    checker: Checker, agent: Agent, toolset: Toolset, dialect: Dialect, reply: Reply
) -> tuple[Reply, Review]:
    """Gives the reply with its calls as they are to run. `dialect` is that of the schemas which the model was shown."""
    if not reply.calls:
        return reply, await _review_answer(checker, agent.completion.output_schema_json, toolset, reply)
    calls = list(reply.calls)
    problems = {}
    for index, call in enumerate(reply.calls):
        if tool := toolset.by_name.get(call.name):
            calls[index], problem = await _review_call(checker, tool.input_schema_json, dialect, call)
            if problem:
                problems[index] = problem
        if index % _CALLS_AT_ONCE == _CALLS_AT_ONCE - 1:
            await asyncio.sleep(0)
    return replace(reply, calls=tuple(calls)), Review(problems, reply.text)


async def _review_answer(checker: Checker, schema: str, toolset: Toolset, reply: Reply) -> Review:
    if reply.finish is not Finish.COMPLETE:
        return Review({}, reply.text)
    if not schema:
        return Review({}, reply.text, is_call_as_text=is_call_as_text(reply.text, toolset.by_name))
    answer = typed_answer(reply.text)
    try:
        parse(answer)
    except BadJson as error:
        problem = f"it {error}"
    else:
        misfit = await checker.value_problem(schema, answer)
        problem = misfit and f"it does not fit the schema: {misfit}"
    return Review({}, answer, problem, bool(problem) and is_call_as_text(reply.text, toolset.by_name))


async def _review_call(checker: Checker, schema: str, dialect: Dialect, made: ModelCall) -> tuple[ModelCall, str]:
    """The call, and what is wrong with its arguments. They are mended only where that makes invalid ones valid."""
    names = shown_schema(schema, dialect).original_names
    call = made
    if names and made.well_formed:
        if not (renamed := await checker.rewritten(schema, made.arguments_json, names, mend=False)):
            return made, TOO_COSTLY
        call = _with_arguments(made, renamed)
    problem = await _argument_problem(checker, schema, call.arguments_json, well_formed=call.well_formed)
    if problem:
        mended = await checker.rewritten(schema, made.arguments_json, names, mend=True)
        if mended != call.arguments_json and not await _argument_problem(checker, schema, mended, well_formed=False):
            return _with_arguments(made, mended), ""
    return call, problem


def _with_arguments(made: ModelCall, arguments: str) -> ModelCall:
    if arguments == made.arguments_json:
        return made
    # Only an object can be shown to the model again as it was written.
    written = made.arguments_json if made.well_formed else ""
    return replace(made, arguments_json=arguments, well_formed=True, written_json=written)


async def _argument_problem(checker: Checker, schema: str, arguments: str, *, well_formed: bool) -> str:
    """`well_formed` says that the arguments are already known to be a JSON object."""
    if not well_formed:
        try:
            parse_object(arguments)
        except BadJson as error:
            return f"the text {error}"
    return await checker.value_problem(schema, arguments) if schema else ""
