"""Gives ReAct's English labels to an agent that has other words for them."""

import re

from reactune_serve.base.json_values import Json

_LABELS = {
    "Action Input": "(?:行动|动作|工具)(?:输入|参数)|Tool[ _]Input|✿ARGS✿",
    "Action": "行动|动作|工具|Tool|✿FUNCTION✿",
    "Thought": "思考|想法",
    "Observation": "观察(?:结果)?|✿RESULT✿",
    "Final Answer": "最终(?:答案|回答)|✿RETURN✿",
}
_OTHER_LABELS = {
    label: re.compile(rf"^(?:{names}) ?\d{{0,4}}[:：] ?", re.MULTILINE)
    for label, names in _LABELS.items()
}
_CHINESE_ACTION = re.compile(r"^(?:行动|动作) ?\d{0,4}[:：]", re.MULTILINE)


def with_usual_labels(messages: list[Json]) -> list[Json]:
    """Return the messages with ReAct's English labels, if the agent has other words for them."""
    replies = "\n".join(item["content"] for item in messages if item["role"] == "assistant")
    has_result = any(_OTHER_LABELS["Observation"].search(item["content"]) for item in messages)
    has_steps = _OTHER_LABELS["Action Input"].search(replies) or (
        _CHINESE_ACTION.search(replies) and has_result
    )
    if not has_steps or any(message.get("tool_calls") for message in messages):
        return messages
    relabelled = []
    for message in messages:
        text = message["content"]
        for label, pattern in _OTHER_LABELS.items():
            if message["role"] == "assistant" or (label == "Observation" and pattern.match(text)):
                text = pattern.sub(f"{label}: ", text)
        relabelled.append(message | {"content": text})
    return relabelled
