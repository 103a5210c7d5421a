"""Recorded agent runs, as Chat Completions messages."""

import json
import re
from typing import Any

from ..messages import Message, Messages, calls_of, step
from .folder import Folder, read_json

_COMMAND = re.compile(r"```bash\s*\n(.*)\n```", re.S)
_PI_SYSTEM = "You are a coding assistant with read, edit, write and bash tools."  # Its logs hold no system prompt.


def support(folder: Folder) -> list[Messages]:
    """The trajectories of tau-bench."""
    with folder.reading("support.json") as path:
        runs = folder.subset("support.json", read_json(path), lambda run: f"{run['task_id']}/{run['trial']}")
        return [_from_tau_bench(run["traj"]) for run in runs]


def coding(folder: Folder) -> list[Messages]:
    """The trajectories of mini-swe-agent, at any depth in their folder."""
    with folder.reading("coding") as path:
        files = folder.subset("coding", sorted(path.rglob("*.traj.json")), lambda file: file.name.split(".")[0])
    runs = []
    for file in files:
        with folder.reading(str(file.relative_to(folder.path))):
            runs.append(_from_mini_swe_agent(read_json(file)["messages"]))
    return runs


def marathon(folder: Folder) -> list[Messages]:
    """One session of the pi coding agent."""
    with folder.reading("marathon.jsonl") as path:
        events = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
        return [_from_pi([event["message"] for event in events if event["type"] == "message"])]


def _from_tau_bench(recorded: Messages) -> Messages:
    run = []
    for n, message in enumerate(recorded):
        if message["role"] == "assistant":
            calls = [
                (call["function"]["name"], json.loads(call["function"]["arguments"]), result["content"])
                for call, result in zip(calls_of(message), recorded[n + 1 :], strict=False)
            ]
            if calls or message["content"]:
                run += step(message["content"], calls, n)
        elif message["role"] != "tool":
            run.append({"role": message["role"], "content": message["content"]})
    return _in_turns(run)


def _from_mini_swe_agent(recorded: Messages) -> Messages:
    """The agent writes each command in a code fence, which becomes a tool call here."""
    run = [{"role": message["role"], "content": message["content"]} for message in recorded[:2]]
    for said, seen in zip(recorded[2::2], recorded[3::2], strict=False):
        if command := _COMMAND.search(said["content"] or ""):
            thought = said["content"][: command.start()].strip()
            run += step(thought, [("bash", {"command": command[1]}, seen["content"])], len(run))
    return _in_turns(run)


def _from_pi(recorded: list[dict[str, Any]]) -> Messages:
    def text(message: Message) -> str:
        return "".join(block["text"] for block in message["content"] if block["type"] == "text").strip()

    results = {message["toolCallId"]: text(message) for message in recorded if message["role"] == "toolResult"}
    run = [{"role": "system", "content": _PI_SYSTEM}]
    for message in recorded:
        if message["role"] == "user" and text(message):
            run.append({"role": "user", "content": text(message)})
        elif message["role"] == "assistant":
            answered = [block for block in message["content"] if block["type"] == "toolCall" and block["id"] in results]
            calls = [(block["name"], block["arguments"], results[block["id"]]) for block in answered]
            if calls or text(message):
                run += step(text(message), calls, len(run))
    return _in_turns(run)


def _in_turns(messages: Messages) -> Messages:
    """The run with its interrupted turns closed, so that any agent's loop can replay it."""
    if not any(message["role"] == "user" for message in messages):
        raise ValueError("a run has no message from its user")
    run = messages[:1]
    for message in messages[1:]:
        roles = run[-1]["role"], message["role"]
        if roles == ("user", "user"):
            message = {"role": "user", "content": f"{run.pop()['content']}\n\n{message['content']}"}
        elif roles == ("tool", "user"):
            run.append({"role": "assistant", "content": "(interrupted)"})
        elif roles == ("assistant", "assistant"):
            run.pop()
        run.append(message)
    return run if run[-1]["role"] == "assistant" else [*run, {"role": "assistant", "content": "Done."}]
