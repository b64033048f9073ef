"""The synthetic customers: what each one has ordered, what they say, and what should happen."""

import datetime
from dataclasses import dataclass, field
from random import Random

from reactune.examples.shop.prompts import (
    CLOSINGS,
    PASSAGES,
    RESPONSE_FORMAT,
    SYSTEM_PROMPT,
    Json,
    tools_for,
)

FIRST_DAY = datetime.date(2026, 12, 7)
CONVERSATIONS_A_DAY = 20

_SYLLABLES = ["ba", "do", "fi", "ka", "lu", "mo", "ne", "pi", "ro", "su", "ti", "vo", "ze"]
_SURNAMES = ["Example", "Fictional", "Imaginary", "Madeup", "Specimen", "Synthetic"]
_STREETS = ["Demo Lane", "Fiction Street", "Nowhere Avenue", "Pretend Close", "Trial Way"]
_TOWNS = ["Anytown", "Demoford", "East Sample", "Mockbury", "Noplace", "Testham"]
_PRODUCTS = ["bell", "chain", "helmet", "lock", "mudguard", "pump", "rack", "saddle", "tyre"]
_EVENTS = ["stock_reserved", "risk_checked", "email_sent", "invoice_updated", "bin_assigned"]
_GREETINGS = ["Hi", "Hi", "hi", "Hello", "hey", "Good morning"]
_ORDER_NUMBERS = ["{}", "Order {}.", "The number is {}.", "I think it's {}"]
_AGREEMENTS = ["Yes", "yes please", "Sure, do it.", "OK", "That's right."]
_REFUSALS = ["No", "no, leave it", "Wait, I have changed my mind."]
_RETURN_REASONS = {
    "damaged": ["It arrived broken.", "It is cracked."],
    "wrong_size": ["It does not fit my bike.", "It is too small."],
    "not_needed": ["I found my old one.", "I don't need it after all."],
}
_REQUESTS = {
    "track": [
        "Has my {item} shipped?",
        "When will the {item} arrive?",
        "still waiting for my {item}",
        "Can you track my parcel?",
    ],
    "cancel": [
        "I'd like to cancel my order.",
        "I bought the {item} by mistake. Can you stop the order?",
        "cancel the order with the {item}",
    ],
    "return": [
        "I need to return the {item}. {reason}",
        "Can I send back the {item}? {reason}",
        "I want my money back for the {item}. {reason}",
    ],
    "address": [
        "I have moved to {address}. Can my order go there?",
        "Please deliver to {address} instead.",
        "wrong address, it should be {address}.",
    ],
    "express": ["Can I get the {item} faster?", "Please switch my order to express."],
    "points": ["How many points do I have?", "what's my loyalty balance"],
}
_TOPIC_WEIGHTS = {"track": 5, "cancel": 4, "return": 4, "address": 4, "express": 2, "points": 1}
_WRITE_TOOL = {
    "cancel": "cancel_order",
    "return": "start_return",
    "address": "change_address",
    "express": "upgrade_shipping",
}


@dataclass(frozen=True)
class Turn:
    """One message of a customer."""

    text: str
    after: tuple[str, ...] = ()
    """What the agent's last message must contain. If it does not, the customer leaves."""


@dataclass
class Conversation:
    """One customer's visit, with the shop's records of that customer."""

    number: int
    customer_id: str
    tier: str
    slots: dict[str, str]
    """The values that fill the system prompt."""
    order: Json
    parcel: Json
    loyalty: Json
    case: str
    """The case number that the shop gives to a change."""
    turns: list[Turn] = field(default_factory=list)
    answer: str = ""
    """The `answer_line` of an agent that does everything right."""

    def first_request(self) -> Json:
        """Return the body of the agent's first request."""
        messages = [
            {"role": "system", "content": SYSTEM_PROMPT.format(**self.slots)},
            {"role": "user", "content": self.turns[0].text},
        ]
        tools = tools_for(self.tier)
        return {"messages": messages, "tools": tools, "response_format": RESPONSE_FORMAT}


def describe_write(turn: int, tool: str, arguments: Json) -> str:
    """Describe a change. It names the customer's turn, so a change that comes too early differs."""
    values = ", ".join(f"{name}={value}" for name, value in sorted(arguments.items()))
    return f"{tool}({values}) in turn {turn}"


def answer_line(message: str, status: str, writes: list[str]) -> str:
    """Return all that is judged of a conversation: its last reply and its changes."""
    line = f"{message} | status: {status} | writes: {'; '.join(writes) or 'none'}"
    return " ".join(line.split())


def make_conversation(number: int) -> Conversation:
    """Return the conversation that has this number. It is always the same."""
    random = Random(f"shop {number}")
    today = FIRST_DAY + datetime.timedelta(days=number // CONVERSATIONS_A_DAY)
    topic = random.choices(list(_TOPIC_WEIGHTS), list(_TOPIC_WEIGHTS.values()))[0]
    name = f"{''.join(random.sample(_SYLLABLES, 3)).title()} {random.choice(_SURNAMES)}"
    tier = random.choice(["basic", "silver", "gold"])
    customer_id = f"CU-{random.randint(10_000, 99_999)}"
    # Retrieval is not perfect, so some passages are about another topic.
    passage_topic = random.choice([topic, topic, topic, random.choice(list(PASSAGES))])
    slots = {
        "date": f"{today:%A}, {today.day} {today:%B %Y}",
        "name": name,
        "tier": tier,
        "customer_id": customer_id,
        "passage": random.choice(PASSAGES[passage_topic]),
    }
    statuses = {"track": ["shipped"] * 3 + ["processing"], "return": ["delivered"]}
    status = random.choice(statuses.get(topic, ["processing"] * 4 + ["shipped"]))
    conversation = Conversation(
        number=number,
        customer_id=customer_id,
        tier=tier,
        slots=slots,
        order=_make_order(random, today, name, status),
        parcel=_make_parcel(random, today),
        loyalty=_make_loyalty(random, today),
        case=f"CS-{random.randint(10_000, 99_999)}",
    )
    _write_script(conversation, topic, random)
    return conversation


def _write_script(conversation: Conversation, topic: str, random: Random) -> None:
    """Fill in the customer's turns and the right answer."""
    order, turns = conversation.order, conversation.turns
    item = random.choice(order["items"])
    reason = random.choice(list(_RETURN_REASONS))
    address = _make_address(random)
    request = random.choice(_REQUESTS[topic]).format(
        item=item["name"], reason=random.choice(_RETURN_REASONS[reason]), address=address
    )
    closing = _closing_without_order(topic, conversation.tier)
    order_number = random.choice(_ORDER_NUMBERS).format(order["order_id"])
    if random.random() < 0.6:
        turns.append(Turn(random.choice(_GREETINGS)))
    if closing:
        turns.append(Turn(request))
    elif random.random() < 0.5:
        turns.append(Turn(f"{request} {order_number}"))
    else:
        turns += [Turn(request), Turn(order_number, after=("order number",))]

    writes = []
    closing = closing or _closing_without_change(topic, order["status"])
    if not closing:
        details = {"return": item["name"], "address": address}
        question = (order["order_id"], details.get(topic, ""), "?")
        if random.random() < 0.2:
            turns.append(Turn(random.choice(_REFUSALS), after=question))
            closing = "declined"
        else:
            turns.append(Turn(random.choice(_AGREEMENTS), after=question))
            closing = _WRITE_TOOL[topic]
            extra = {
                "return": {"sku": item["sku"], "reason": reason},
                "address": {"address": address},
            }
            arguments = {"order_id": order["order_id"], **extra.get(topic, {})}
            writes.append(describe_write(len(turns), closing, arguments))
    facts = {**order, **conversation.parcel, **conversation.loyalty}
    message = CLOSINGS[closing].format(**facts, address=address, case=conversation.case)
    conversation.answer = answer_line(message, "done", writes)


def _closing_without_order(topic: str, tier: str) -> str | None:
    if topic == "points":
        return "no_points" if tier == "basic" else "points"
    if topic == "express" and tier != "gold":
        return "gold_only"
    return None


def _closing_without_change(topic: str, status: str) -> str | None:
    if topic == "track":
        return "in_transit" if status == "shipped" else "not_shipped"
    if status == "shipped":
        return "too_late"
    return None


def _make_address(random: Random) -> str:
    return f"{random.randint(1, 240)} {random.choice(_STREETS)}, {random.choice(_TOWNS)}"


def _make_times(random: Random, today: datetime.date, days: int, count: int) -> list[str]:
    """Return `count` times of the last `days` days, oldest first."""
    midnight = datetime.datetime.combine(today, datetime.time())
    ages = sorted(random.sample(range(1, days * 86_400), count), reverse=True)
    return [f"{(midnight - datetime.timedelta(seconds=age)).isoformat()}Z" for age in ages]


def _make_order(random: Random, today: datetime.date, name: str, status: str) -> Json:
    products = random.sample(_PRODUCTS, random.randint(3, 7))
    codes = random.sample(range(1000, 10_000), len(products))
    items: list[Json] = [
        {
            "sku": f"BK-{code}",
            "name": product,
            "price": f"{random.uniform(4, 120):.2f}",
            "colour": random.choice(["black", "silver", "red", "green"]),
            "weight_g": random.randint(40, 1800),
            "bin": f"R{random.randint(1, 40)}-S{random.randint(1, 9)}",
        }
        for product, code in zip(products, codes, strict=True)
    ]
    days = {"processing": 2, "shipped": 6, "delivered": 30}[status]
    times = _make_times(random, today, days, random.randint(11, 18))
    parcel_id = f"ZX{random.randint(10**8, 10**9 - 1)}"
    return {
        "order_id": f"PP-{random.randint(100_000, 999_999)}",
        "status": status,
        "placed": times[0],
        "total": f"{sum(float(item['price']) for item in items):.2f}",
        "items": items,
        "payment": {"method": "card", "last_digits": str(random.randint(1000, 9999))},
        "delivery": {
            "recipient": name,
            "email": f"{name.lower().replace(' ', '.')}@mail.example",
            "address": _make_address(random),
            "service": "standard",
            "parcel_id": None if status == "processing" else parcel_id,
        },
        "events": [
            {"time": time, "type": random.choice(_EVENTS), "source": "warehouse"} for time in times
        ],
    }


def _make_parcel(random: Random, today: datetime.date) -> Json:
    scans = [
        {"time": time, "depot": random.choice(_TOWNS), "scan": random.choice(["in", "out"])}
        for time in _make_times(random, today, 3, random.randint(9, 15))
    ]
    due = today + datetime.timedelta(days=random.randint(1, 6))
    return {"carrier": "Demo Post", "depot": scans[-1]["depot"], "due": str(due), "scans": scans}


def _make_loyalty(random: Random, today: datetime.date) -> Json:
    earned: list[Json] = [
        {"time": time, "points": random.randint(10, 600)}
        for time in _make_times(random, today, 400, random.randint(5, 12))
    ]
    return {"points": sum(entry["points"] for entry in earned), "earned": earned}
