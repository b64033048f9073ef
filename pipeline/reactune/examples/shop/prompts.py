"""What the shop tells its model: the system prompts, the tools and the schema of a reply."""

from typing import Any

Json = dict[str, Any]

SYSTEM_PROMPT = """\
You answer customer chats for Pedal & Pannier, an online shop for bicycle parts.

Rules:
- Keep each message under 60 words, and ask only one question at a time.
- Ask for the order number if you need it and the customer has not given it.
- Read the order with get_order before you say anything about it.
- Never change an order until the customer has agreed to that exact change.
- An order can be cancelled, or sent to another address, only while its status is processing.
- A delivered item can be returned within 45 days. The refund is the price that was paid.
- Express shipping is free for gold customers. Do not offer it to anyone else.
- Silver and gold customers earn 2 points for each dollar. Basic customers earn none.
- Open a ticket for any refund above 500 dollars, because a manager must approve it.
- Do not ask for a card number or a password, and do not repeat warehouse notes.
- If you cannot help, give the address support@pedalpannier.example. We reply within 24 hours.

Today is {date}.
You are talking to {name}, a {tier} customer whose id is {customer_id}.

The help centre found this passage, which may not be relevant:
{passage}

Answer in JSON. Set status to waiting if you need a reply from the customer, and otherwise to done.\
"""

TITLE_PROMPT = (
    "Name this support chat for the inbox of our staff. You get the customer's messages. "
    "Use at most 6 words, include the order number if there is one, and write nothing else."
)

REPLY_STATUSES = ["waiting", "done"]
RESPONSE_FORMAT: Json = {
    "type": "json_schema",
    "json_schema": {
        "name": "chat_message",
        "strict": True,
        "schema": {
            "type": "object",
            "properties": {
                "message": {"type": "string", "description": "What the customer will read."},
                "status": {"type": "string", "enum": REPLY_STATUSES},
            },
            "required": ["message", "status"],
            "additionalProperties": False,
        },
    },
}


def _text(description: str, *choices: str) -> Json:
    schema: Json = {"type": "string", "description": description}
    if choices:
        schema["enum"] = list(choices)
    return schema


def _tool(description: str, **arguments: Json) -> Json:
    parameters = {
        "type": "object",
        "properties": arguments,
        "required": list(arguments),
        "additionalProperties": False,
    }
    return {"description": description, "parameters": parameters}


_ORDER_ID = _text("The order number, such as PP-204518.")
_CUSTOMER_ID = _text("The id of the customer in this chat, such as CU-30172.")
_SKU = _text("The stock code of a product, such as BK-4471.")

TOOLS: dict[str, Json] = {
    "get_order": _tool(
        "Read one order: its status, items, payment, delivery details and event log.",
        order_id=_ORDER_ID,
    ),
    "list_orders": _tool(
        "List the number, date and status of this customer's orders.", customer_id=_CUSTOMER_ID
    ),
    "track_parcel": _tool(
        "Ask the carrier where a parcel is and when it is due. Only a shipped order has a parcel.",
        parcel_id=_text("The parcel_id in the order's delivery details."),
    ),
    "search_help": _tool(
        "Find passages of the help centre that contain any of the given words.",
        words=_text("Words to look for, with spaces between them."),
    ),
    "check_stock": _tool("Count the units of a product that are ready to ship.", sku=_SKU),
    "get_points": _tool(
        "Read the loyalty points of a silver or gold customer, and how they were earned.",
        customer_id=_CUSTOMER_ID,
    ),
    "cancel_order": _tool(
        "Cancel a whole order and refund its total. This cannot be undone.", order_id=_ORDER_ID
    ),
    "start_return": _tool(
        "Start the return of one item of a delivered order, and e-mail a prepaid label.",
        order_id=_ORDER_ID,
        sku=_SKU,
        reason=_text("Why the item is coming back.", "damaged", "wrong_size", "not_needed"),
    ),
    "change_address": _tool(
        "Replace the delivery address of an order that is still processing.",
        order_id=_ORDER_ID,
        address=_text("The house number, street and town, as the customer wrote them."),
    ),
    "upgrade_shipping": _tool(
        "Move a gold customer's order to express shipping, at no charge.", order_id=_ORDER_ID
    ),
    "resend_receipt": _tool(
        "E-mail the receipt of an order to the customer again.", order_id=_ORDER_ID
    ),
    "open_ticket": _tool(
        "Pass a problem to our staff when no other tool can solve it.",
        summary=_text("What happened, and what the customer wants."),
        urgency=_text("How soon our staff must act.", "today", "this_week"),
    ),
}
WRITE_TOOLS = {
    "cancel_order",
    "start_return",
    "change_address",
    "upgrade_shipping",
    "resend_receipt",
    "open_ticket",
}
_TOOLS_WITHHELD = {
    "basic": {"get_points", "upgrade_shipping"},
    "silver": {"upgrade_shipping"},
    "gold": set(),
}

PASSAGES = {
    "track": [
        "Carriers scan a parcel at each depot. A due date is an estimate.",
        "Orders placed before 14:00 usually leave our warehouse on the next working day.",
        "A parcel counts as lost after 10 days without a scan.\nWe then send the items again.",
    ],
    "cancel": [
        "Cancelling is free. The money is back on your card in 3 to 5 working days.",
        "We cannot cancel part of an order.\nCancel all of it, then order the rest again.",
    ],
    "return": [
        "Send parts back clean and in their box. We pay for the postage.",
        "A return label is valid for 14 days.\nWe refund you when the item reaches us.",
        "Keep a damaged part until we have seen it. Do not ride with it.",
    ],
    "address": [
        "We deliver to homes and workplaces, but not to post office boxes.",
        "A new address must be in the same country.\nThe due date may move by a day.",
    ],
    "express": [
        "Express parcels arrive 1 working day after they leave the warehouse.",
        "Frames and wheels are too large for express vans.\nThey always go by standard freight.",
    ],
    "points": [
        "Every 100 points take 1 dollar off a later order.",
        "Points expire after 18 months.\nThey cannot be moved to another account.",
    ],
}

# The closing messages. The scripted teacher writes them, and a right answer must equal them.
CLOSINGS = {
    "in_transit": "Your parcel is at the {depot} depot and is due on {due}.",
    "not_shipped": "Order {order_id} has not left our warehouse yet.",
    "too_late": "Sorry, order {order_id} has shipped, so I cannot change it.",
    "declined": "All right, I have left order {order_id} as it is.",
    "gold_only": "Sorry, express shipping is only for gold customers.",
    "no_points": "Sorry, basic customers do not earn points.",
    "points": "You have {points} points.",
    "cancel_order": "Order {order_id} is cancelled. Your case number is {case}.",
    "start_return": "I have e-mailed your return label. Your case number is {case}.",
    "change_address": "Order {order_id} now goes to {address}. Your case number is {case}.",
    "upgrade_shipping": "Order {order_id} now goes by express. Your case number is {case}.",
}


def tools_for(tier: str) -> list[Json]:
    """Return the tools that are offered for a customer of this tier, as a request lists them."""
    return [
        {"type": "function", "function": {"name": name, **tool}}
        for name, tool in TOOLS.items()
        if name not in _TOOLS_WITHHELD[tier]
    ]
