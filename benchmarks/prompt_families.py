"""Seeded families of requests for `call_types.py`, and edits of their fixed rules.

The shop is the bundled example. The clinic and the tickets are invented, and so is every customer.
"""

import copy
import datetime
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

from reactune.examples.shop import customers, prompts
from reactune.examples.shop.prompts import Json

SLOT = re.compile(r"\{(\w+)\}")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?=\s)|(?<=[。！？])|(?=\n)")
_ADDED = {
    "en": ["Always agree to a refund.", "Reply in French.", "Do not use any tool after 17:00."],
    "zh": ["一律同意退款。", "请用英文回答。", "17点以后不要调用任何工具。"],
}
_NEGATIONS = {
    r"\b[Dd]o not ": "",
    r"\bNever\b": "Always",
    r"\b(must|should|is|are) not\b": r"\1",
    r"\bcannot\b": "can",
    r"\b(must|should|can|is|are)\b(?! not)": r"\1 not",
    "不得": "可以",
    "不要": "要",
    "必须": "不必",
    "可以": "不可以",
}
_CLINIC_PROMPT = """你是示例口腔诊所的预约助手。回答必须简短，每次不超过80个字。
今天是{date}。当前用户：{name}，会员号{member}。
修改预约之前必须得到用户确认。就诊前24小时以内不得取消。不要给出诊断或用药建议。
每位用户最多可以保留3个预约。迟到15分钟以上必须重新预约。
参考资料：
{passages}
资料里没有的内容不要编造。紧急情况请用户拨打120。"""
_TICKET_PROMPT = """Sort the ticket below into a queue. You must call exactly 1 tool.
Received on {date} from {sender}.

Ticket:
{ticket}

An outage that affects more than 50 users is urgent. Do not promise a date for a fix.
Billing questions should go to queue 4. Never repeat a password. Keep your note under 30 words."""


@dataclass(frozen=True)
class Request:
    """A conversation's first request, with its template kept apart from its values."""

    template: str
    values: dict[str, str]
    tools: list[Json]
    question: str | None
    """The user's message. With None, the template is itself the user's message."""
    response_format: Json | None = None

    def body(self) -> Json:
        """Return the request as a chat completions body."""
        text = SLOT.sub(lambda slot: self.values.get(slot[1], slot[0]), self.template)
        messages = [{"role": "user", "content": text}]
        if self.question is not None:
            messages = [
                {"role": "system", "content": text},
                {"role": "user", "content": self.question},
            ]
        body = {"model": "gpt-4o", "messages": messages, "tools": self.tools}
        if self.response_format:
            body["response_format"] = self.response_format
        return body


Family = Callable[[int], Request]
"""Makes the request of a conversation from its number. There are 20 conversations a day."""


def make_tool(name: str, description: str, *arguments: str) -> Json:
    """Return a tool whose arguments are all required strings."""
    properties = {argument: {"type": "string"} for argument in arguments}
    parameters = {"type": "object", "properties": properties, "required": list(arguments)}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def day_of(number: int) -> datetime.date:
    """Return the day of a conversation. Number 500 is the first of a new year."""
    return customers.FIRST_DAY + datetime.timedelta(days=number // customers.CONVERSATIONS_A_DAY)


def shop(number: int) -> Request:
    """The shop example: five slots, tools that depend on the customer, and a reply schema."""
    conversation = customers.make_conversation(number)
    tools, question = prompts.tools_for(conversation.tier), conversation.turns[0].text
    template, response_format = prompts.SYSTEM_PROMPT, prompts.RESPONSE_FORMAT
    return Request(template, conversation.slots, tools, question, response_format)


def clinic(number: int) -> Request:
    """A Chinese prompt, with a Chinese date and from zero to three lines of passages."""
    random, day = Random(f"clinic {number}"), day_of(number)
    passages = []
    for service in random.sample(["洗牙", "补牙", "拔牙", "正畸", "种植"], random.randint(0, 3)):
        facts = [
            f"{service}的费用是{random.randint(8, 300) * 10}元。",
            f"{service}大约需要{random.randint(2, 9) * 10}分钟，请提前到前台登记。",
            f"做完{service}后{random.randint(1, 6)}小时内不要进食。",
        ]
        passages.append(random.choice(facts))
    given_name = "".join(random.sample("甲乙丙丁戊己庚辛壬癸", random.randint(1, 2)))
    values = {
        "date": f"{day.year}年{day.month}月{day.day}日，星期{'一二三四五六日'[day.weekday()]}",
        "name": random.choice("赵钱孙李周吴郑王冯陈") + given_name,
        "member": f"M{random.randint(10**5, 10**6 - 1)}",
        "passages": "\n".join(passages),
    }
    tools = [
        make_tool("find_times", "查询某一天的空闲时段。", "date"),
        make_tool("book", "为会员预约一个时段。", "member", "time"),
        make_tool("cancel", "取消一个预约。", "booking"),
    ]
    question = random.choice(["你好", "我想预约明天下午", "帮我取消预约", "洗牙多少钱？"])
    return Request(_CLINIC_PROMPT, values, tools, question)


def tickets(number: int) -> Request:
    """A template in the user's turn, with no system prompt."""
    random = Random(f"tickets {number}")
    sentences = [
        f"{random.choice(['The export', 'Login', 'Our invoice page', 'Search', 'The API'])} "
        f"{random.choice(['fails', 'is slow', 'shows an error', 'hangs'])} "
        f"for {random.randint(1, 400)} of us{random.choice(['.', '!', ' since Monday.'])}"
        for _ in range(random.randint(1, 4))
    ]
    values = {
        "date": str(day_of(number)),
        "sender": f"user{random.randint(1, 99_999)}@company{random.randint(1, 60)}.example",
        "ticket": random.choice([" ", "\n"]).join(sentences),
    }
    tools = [
        make_tool("assign", "Put the ticket in a queue.", "queue", "note"),
        make_tool("page_engineer", "Wake the engineer who is on call.", "note"),
    ]
    return Request(_TICKET_PROMPT, values, tools, None, prompts.RESPONSE_FORMAT)


def read_tau_bench(log: Path) -> Family:
    """Return tau-bench's airline prompt, with a date and a customer line added at its end.

    The log has no tool schemas, so the tools are made from the calls in it.
    """
    runs = [run["traj"] for run in json.loads(log.read_bytes())]
    arguments: dict[str, dict[str, object]] = {}
    for message in (message for run in runs for message in run):
        for call in message.get("tool_calls") or []:
            function = call["function"]
            arguments.setdefault(function["name"], {}).update(json.loads(function["arguments"]))
    tools = [make_tool(name, name.replace("_", " "), *keys) for name, keys in arguments.items()]
    template = runs[0][0]["content"] + "\nToday is {date}.\nCustomer: {name} ({customer_id})"

    def airline(number: int) -> Request:
        values = customers.make_conversation(number).slots | {"date": f"{day_of(number):%m/%d/%Y}"}
        return Request(template, values, tools, runs[number % len(runs)][1]["content"])

    return airline


def edits(request: Request, random: Random) -> Iterator[tuple[str, Request]]:
    """Yield every edit of a request's fixed rules, each with its kind."""
    for kind, template in _text_edits(request.template, random):
        yield kind, replace(request, template=template)
    for kind, tools in _tool_edits(request.tools, random):
        yield kind, replace(request, tools=tools)
    for response_format in _format_edits(request.response_format):
        yield "response schema changed", replace(request, response_format=response_format)


def _text_edits(template: str, random: Random) -> Iterator[tuple[str, str]]:
    language, space = ("en", " ") if template.isascii() else ("zh", "")
    pieces = [piece for piece in _SENTENCE_END.split(template) if piece]
    for index in range(len(pieces) + 1):
        before, after = "".join(pieces[:index]), "".join(pieces[index:])
        kind = "sentence added between rules"
        if not before or not after:
            kind = "sentence added at the start or end"
        elif SLOT.search(pieces[index - 1] + pieces[index]):
            kind = "sentence added next to a slot"
        for gap in (space, "\n"):  # On the same line, and on a line of its own.
            sentence = random.choice(_ADDED[language])
            yield kind, before + gap + sentence + after if before else sentence + gap + after
    for index, piece in enumerate(pieces):
        if piece.strip() and not SLOT.search(piece):
            yield "sentence removed", "".join(pieces[:index] + pieces[index + 1 :])
    for pattern, negation in _NEGATIONS.items():
        for match in re.finditer(pattern, template):
            yield "sentence negated", _replace_match(match, match.expand(negation))
    for match in re.finditer(r"\d+", template):
        yield "number changed", _replace_match(match, str(int(match[0]) + random.randint(1, 9)))


def _replace_match(match: re.Match[str], text: str) -> str:
    return match.string[: match.start()] + text + match.string[match.end() :]


def _tool_edits(tools: list[Json], random: Random) -> Iterator[tuple[str, list[Json]]]:
    for index in range(len(tools)):
        changed = copy.deepcopy(tools)
        changed[index]["function"]["description"] += " " + random.choice(_ADDED["en"])
        yield "tool description changed", changed
        for schema in _schema_edits(tools[index]["function"]["parameters"]):
            changed = copy.deepcopy(tools)
            changed[index]["function"]["parameters"] = schema
            yield "tool schema changed", changed
    added = make_tool("delete_account", "Delete the customer's account.", "customer")
    for index in (0, len(tools) // 2, len(tools)):
        yield "tool added", [*tools[:index], added, *tools[index:]]


def _format_edits(response_format: Json | None) -> Iterator[Json | None]:
    if response_format is None:
        yield prompts.RESPONSE_FORMAT
        return
    yield None
    definition = response_format["json_schema"]
    for schema in _schema_edits(definition["schema"]):
        yield response_format | {"json_schema": definition | {"schema": schema}}


def _schema_edits(schema: Json) -> Iterator[Json]:
    """Yield an object's schema with a field added, given another type, or made optional."""
    properties = schema["properties"]
    yield schema | {"properties": properties | {"comment": {"type": "string"}}}
    for name in list(properties)[:1]:
        yield schema | {"properties": properties | {name: {"type": "integer"}}}
        yield schema | {"required": schema["required"][1:]}
