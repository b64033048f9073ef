"""One run with parallel calls, as each form of log writes it."""

import json

SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
PRICE = {"name": "price", "description": "Get a price.", "parameters": SCHEMA}
ASKED, ANSWER = "桃 and fig?", "9 and 3"
PAIR = (("a", "桃", "9"), ("b", "fig", "3"))
GREEN, BLUE, END = "\x1b[32;1m\x1b[1;3m", "\x1b[36;1m\x1b[1;3m", "\x1b[0m"
ENTER, LEAVE = "\x1b[1m> Entering new {} chain...\x1b[0m\n", "\n\x1b[1m> Finished chain.\x1b[0m\n"

USER = {"role": "user", "content": ASKED}
CALLS = [
    {
        "id": i,
        "type": "function",
        "function": {"name": "price", "arguments": json.dumps({"name": n})},
    }
    for i, n, _ in PAIR
]
OPENAI = [
    USER,
    {"role": "assistant", "content": "Look.", "reasoning_content": "Hm.", "tool_calls": CALLS},
    *({"role": "tool", "tool_call_id": i, "content": price} for i, _, price in PAIR[::-1]),
    {"role": "assistant", "content": ANSWER},
]
ANTHROPIC = [
    USER,
    {
        "role": "assistant",
        "content": [
            {"type": "thinking", "thinking": "Hm.", "signature": "opaque"},
            {"type": "text", "text": "Look."},
            *(
                {"type": "tool_use", "id": i, "name": "price", "input": {"name": n}}
                for i, n, _ in PAIR
            ),
        ],
    },
    {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": i, "content": p} for i, _, p in PAIR],
    },
    {"role": "assistant", "content": [{"type": "text", "text": ANSWER}]},
]
ITEMS = [
    USER,
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Look."}]},
    *({"type": "function_call", "call_id": c["id"], **c["function"]} for c in CALLS),
    *({"type": "function_call_output", "call_id": i, "output": p} for i, _, p in PAIR),
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]},
]
PARTS = [
    {"role": "user", "parts": [{"type": "text", "content": ASKED}]},
    {
        "role": "assistant",
        "parts": [
            {"type": "reasoning", "content": "Hm."},
            {"type": "text", "content": "Look."},
            *({"type": "tool_call", "id": c["id"], **c["function"]} for c in CALLS),
        ],
    },
    {
        "role": "tool",
        "parts": [{"type": "tool_call_response", "id": i, "response": p} for i, _, p in PAIR],
    },
    {"role": "assistant", "parts": [{"type": "text", "content": ANSWER}]},
]
BARE = [json.dumps({"name": "price", "arguments": {"name": name}}) for _, name, _ in PAIR]
CLAUDE_TOOLS = [{"name": "price", "description": "Get a price.", "input_schema": SCHEMA}]


def span(end, asked, said):
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": json.dumps(asked),
        "gen_ai.output.messages": json.dumps(said),
        "gen_ai.tool.definitions": json.dumps([PRICE]),
    }
    return {"context": {"trace_id": "t"}, "end_time": end, "attributes": attributes}


def otlp(*spans):
    listed = [
        {
            "traceId": "t",
            "endTimeUnixNano": str(s["end_time"]),
            "attributes": [
                {"key": k, "value": {"stringValue": v}} for k, v in s["attributes"].items()
            ],
        }
        for s in spans
    ]
    return {"resourceSpans": [{"scopeSpans": [{"spans": listed}]}]}


def generation(start, asked, said):
    fields = {
        "input": json.dumps({"messages": asked, "tools": [PRICE]}),
        "output": json.dumps(said),
    }
    return {"traceId": "t", "type": "GENERATION", "startTime": start, **fields}


SPANS = [span(9, PARTS[:1], PARTS[1:2]), span(10, PARTS[:3], PARTS[3:])]
GENERATIONS = [generation("1", OPENAI[:1], OPENAI[1]), generation("2", OPENAI[:-1], OPENAI[-1])]
LOGS = {
    "openai": [{"messages": OPENAI, "tools": [{"type": "function", "function": PRICE}]}],
    "anthropic": [{"messages": ANTHROPIC, "tools": CLAUDE_TOOLS}],
    "anthropic bodies": [
        {"request": {"messages": ANTHROPIC[:n], "tools": CLAUDE_TOOLS}, "response": ANTHROPIC[n]}
        for n in (1, 3)
    ],
    "anthropic, last body": [
        {"request": {"messages": ANTHROPIC[:3], "tools": CLAUDE_TOOLS}, "response": ANTHROPIC[3]}
    ],
    "responses": [{"input": ITEMS[:-1], "output": ITEMS[-1:], "tools": [PRICE]}],
    "responses, last body": [
        {"request": {"input": ITEMS[:-1], "tools": [PRICE]}, "response": {"output": ITEMS[-1:]}}
    ],
    "sharegpt": [
        {
            "tools": json.dumps([PRICE]),
            "conversations": [
                {"from": "human", "value": ASKED},
                {
                    "from": "function_call",
                    "value": f"<think>Hm.</think>Look.<tool_call>[{', '.join(BARE)}]</tool_call>",
                },
                {"from": "observation", "value": '["9", "3"]'},
                {"from": "gpt", "value": ANSWER},
            ],
        }
    ],
    "hermes": [
        {
            "conversations": [
                {
                    "from": "system",
                    "value": "You are a function calling AI model. See the <tools></tools> tags.\n"
                    f"<tools>\n[{json.dumps(PRICE)}]\n</tools>\nUse <tool_call>{{}}</tool_call>",
                },
                {"from": "human", "value": ASKED},
                {
                    "from": "gpt",
                    "value": "<think>Hm.</think>\nLook.\n"
                    + "\n".join(f"<tool_call>\n{call}\n</tool_call>" for call in BARE),
                },
                {
                    "from": "tool",
                    "value": "".join(
                        f'<tool_response>{{"name": "price", "content": "{p}"}}</tool_response>'
                        for _, _, p in PAIR
                    ),
                },
                {"from": "gpt", "value": ANSWER},
            ]
        }
    ],
    "a span a line": SPANS,
    "otlp": [otlp(*SPANS[::-1])],
    "spans with only what is new": [{"spans": [SPANS[0], span(10, PARTS[2:3], PARTS[3:])]}],
    "langfuse trace": [{"id": "t", "observations": GENERATIONS[::-1]}],
    "langfuse observations": GENERATIONS,
}
