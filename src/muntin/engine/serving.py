"""Answers a model's calls to the tools that Muntin offers. They reach one conversation and nothing else."""

from collections.abc import Mapping

from muntin.core.data import Json, dumps, plain
from muntin.core.errors import InputError, RecallError
from muntin.core.history import Ref, original
from muntin.core.messages import ToolCall
from muntin.core.quoting import inline
from muntin.engine.recall import ANSWER_TOKENS, narrowed, transcript
from muntin.reducers import MIN_CAP, Focus, reduce
from muntin.window.call import Call
from muntin.window.recollection import search
from muntin.window.toolset import FOUND_TOOLS
from muntin.window.view import View, parse_arguments


def serve(call: Call, view: View, name: str, arguments: str | Mapping[str, object]) -> str | None:
    if name not in call.policy.serve:
        return None
    spelled = arguments if isinstance(arguments, str) else dumps(plain(arguments, "arguments"))
    given = {
        key: value for key, value in parse_arguments(ToolCall("", name, spelled)).items() if value not in (None, "")
    }
    try:
        return _recall(call, view, given) if name == "recall" else _find_tools(call, str(given.get("query", "")))
    except (InputError, RecallError) as error:  # The model's mistake, which it can mend once it is told.
        return f"Error: {error}"


def search_lost(call: Call, view: View, query: str) -> str:
    if not isinstance(query, str):
        raise InputError(f"query must be text, not {type(query).__name__}")
    return search(call, view, query, _answer_tokens(call)) or "Nothing that was left out matches."


def _answer_tokens(call: Call) -> int:
    return max(MIN_CAP, min(ANSWER_TOKENS, call.room // 4))


def _recall(call: Call, view: View, given: Mapping[str, Json]) -> str:
    query, history = given.get("query"), call.history
    if "message" in given:
        entry = next((entry for entry in history if entry.number == given["message"]), None)
        if entry is None:
            raise RecallError(f"there is no message #{given['message']}")
        parts, ref = entry.message.parts, f"#{entry.number}"
        text = original(parts[0]) if len(parts) == 1 else transcript([(entry.number, entry.message)])
    elif "ref" in given:
        ref = given["ref"]
        entry_id, part = Ref.parse(ref)
        index = next((n for n, entry in enumerate(history) if entry.id == entry_id), None)
        if index is None or (part is not None and part >= len(history[index].message.parts)):
            raise RecallError(f"{ref} is not a ref of this conversation")
        if part is None and query:
            return search_lost(call, view, query)
        whole = ((entry.number, entry.message) for entry in history[: index + 1])
        text = transcript(whole) if part is None else original(history[index].message.parts[part])
    elif query:
        return search_lost(call, view, query)
    else:
        raise InputError("give a ref, a message number or a query")
    ranged = "first_line" in given or "last_line" in given
    lines = (given.get("first_line", 1), given.get("last_line", text.count("\n") + 1)) if ranged else None
    found = narrowed(text, ref, query, lines, _answer_tokens(call))
    cap = max(MIN_CAP, call.room // 2)
    if lines and not query and call.sizer.count(found) > cap:
        raise InputError("those lines are too long to show at once; ask for fewer, or add a query")
    return reduce(found, cap, call.sizer.count, focus=Focus(call.task), policy=call.policy.for_tool("recall"), ref=ref)


def _find_tools(call: Call, query: str) -> str:
    tools = call.head.catalogue.best(query, FOUND_TOOLS)
    listed = "\n".join(f"- {tool.name}: {inline(tool.description, 160)}" for tool in tools)
    return f"These tools can now be called:\n{listed}" if tools else "No tool matches. Try other words."
