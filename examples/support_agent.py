"""A support agent's prompt, assembled from blocks over a 500-turn conversation.

    uv run python examples/support_agent.py

No model is called. The customer's messages and the agent's replies are generated from templates, and the program
reports what the requests would have held and cost.
"""

import json
import random
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, Literal

from muntin import Block, Engine, Item, Model, Policy, Report, SqlBlock, Turn

MODEL, WINDOW, REPLY, TURNS = "gpt-4o", 20_200, 4_000, 500
CUSTOMER = "cus_40417"

PRODUCTS = ("router", "mesh point", "modem", "camera", "doorbell", "thermostat", "smart plug", "hub")
TOPICS = {
    "return": "can be returned within {n} days of delivery, unused and in its box, for a refund to the original card",
    "warranty": "is covered for {n} months against faults in parts and assembly, but not against water or drops",
    "delivery": "is sent within {n} hours of payment, and a parcel that is lost is replaced at no charge",
    "reset": "is reset by holding its rear button for {n} seconds, which erases its settings and its pairings",
    "invoice": "appears on the invoice of the month it ships in, and may be disputed for {n} days after that",
    "upgrade": "can be traded in for {n} percent off its successor, once it has been paid for in full",
}
ARTICLES = {
    (product, topic): f"The {product} {rule.format(n=10 + 3 * p + t)}."
    for p, product in enumerate(PRODUCTS)
    for t, (topic, rule) in enumerate(TOPICS.items())
}
ROLE = """You are the support agent of a shop for home devices. Answer only from the blocks and the tools, and say so
when they do not hold the answer. Never promise a refund, a date or a discount that an article does not give. If the
customer's plan is not active, say that first, and offer to renew it. Keep each reply under five sentences, in the
customer's language, and never ask for a card number or a password.
"""
SYSTEM = ROLE + "\n".join(
    f"{n}. For a {topic} question about the {product}, confirm the order first, quote the help article word for word, "
    "and hand over to a person if the customer asks twice."
    for n, (product, topic) in enumerate(ARTICLES, 1)
)
ORDER_TOOL = {
    "type": "function",
    "function": {
        "name": "get_order",
        "description": "An order's items, payment and tracking history.",
        "parameters": {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]},
    },
}
CRM_FIELDS = ("id", "tier", "region", "language", "since", "open_tickets", "lifetime_value", "contact_by")


def crm_record(turn: Turn) -> dict[str, object]:
    """A CRM returns far more than a prompt needs."""
    needed = (turn.user, "gold", "north", "en", "2021-04-09", 1, 1840.5, "email")
    return dict(zip(CRM_FIELDS, needed, strict=True)) | {f"campaign_{n}": "opted out" for n in range(40)}


def help_articles(turn: Turn) -> list[Item]:
    """Stands where a search index would: the articles on the product that was named, the best match first."""
    found = sorted((key for key in ARTICLES if key[0] in turn.query), key=lambda key: key[1] not in turn.query)
    return [Item(f"{product}: {topic}", f"{product}: {topic}. {ARTICLES[product, topic]}") for product, topic in found]


def prompt_blocks(database: Path) -> list[Block]:
    return [
        Block("customer", crm_record, fields=CRM_FIELDS, stable=True, required=True),
        Block("articles", help_articles, max_tokens=220),
        SqlBlock(
            "plan",
            connect=database,
            query="SELECT plan, status, renews_on FROM subscriptions WHERE customer = :user",
            priority=5,
            output={"reply": str, "plan_action": Literal["none", "renew", "escalate"]},
        ),
    ]


def conversation(rng: random.Random) -> Iterator[dict[str, Any]]:
    for turn in range(TURNS):
        if turn % 5 == 0:
            product, order = rng.choice(PRODUCTS), f"ORD-{rng.randrange(10**6):06}"
        topic = rng.choice(list(TOPICS))
        yield {"role": "user", "content": f"I have a {topic} question about the {product} in order {order}."}
        if turn % 5 == 0:
            call = {"name": "get_order", "arguments": json.dumps({"order_id": order})}
            scans = [{"depot": f"D{rng.randrange(90)}", "day": day, "state": "in transit"} for day in range(1, 9)]
            found = {"order_id": order, "item": product, "paid": rng.randrange(30, 300), "tracking": scans}
            yield {"role": "assistant", "tool_calls": [{"id": f"call_{turn}", "type": "function", "function": call}]}
            yield {"role": "tool", "tool_call_id": f"call_{turn}", "content": json.dumps(found, indent=2)}
        answer = {"reply": f"I have checked order {order}. {ARTICLES[product, topic]}", "plan_action": "none"}
        yield {"role": "assistant", "content": json.dumps(answer)}


def run(folder: Path) -> list[Report]:
    policy = Policy(models={MODEL: Model(window=WINDOW)}, reply_reserve=REPLY)
    blocks, reports = prompt_blocks(folder / "shop.db"), []
    history: list[dict[str, Any]] = [{"role": "system", "content": SYSTEM}]
    with closing(sqlite3.connect(folder / "shop.db", isolation_level=None)) as shop:
        shop.execute("CREATE TABLE subscriptions (customer, plan, status, renews_on)")
        shop.execute("INSERT INTO subscriptions VALUES (?, 'Care Plus', 'active', '2027-03-01')", (CUSTOMER,))
        with Engine(folder / "muntin.db", policy=policy) as engine:
            for message in conversation(random.Random(0)):
                if message["role"] == "assistant":  # Here an application would call its model.
                    request = {"model": MODEL, "messages": history, "tools": [ORDER_TOOL]}
                    fitted = engine.fit(request, user=CUSTOMER, blocks=blocks)
                    reports.append(fitted.report)
                    if "content" in message:
                        fitted.parse(message["content"])
                history.append(message)
                if len(history) == TURNS:
                    shop.execute("UPDATE subscriptions SET status = 'payment failed'")
    return reports


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        reports = run(Path(folder))
    cost, everything = sum(r.cost or 0 for r in reports), sum(r.original_cost or 0 for r in reports)
    print(f"{TURNS} turns in {len(reports)} calls, with {reports[0].layers['system'].tokens:,} tokens of system prompt")
    print(f"Largest request: {max(r.tokens for r in reports):,} tokens, in a budget of {reports[0].budget:,}")
    print(f"Sending everything would have reached {reports[-1].original_tokens:,}")
    print(f"Compactions: {sum(bool(r.compaction) for r in reports)}")
    print(f"Cache-priced input cost: ${cost:.2f}, against ${everything:.2f} for everything ({cost / everything:.0%})")


if __name__ == "__main__":
    main()
