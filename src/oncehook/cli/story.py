"""An event's story, as text."""

import shlex
from pathlib import Path

from oncehook.admin.find.records import Record
from oncehook.cli.output import local_time, say
from oncehook.config.loading import command_line
from oncehook.model import printable

_MOST_BODY_SHOWN = 4000
_KEYINGS = {
    "fallback": " (the body's digest: no key template fits)",
    "digest": " (the body's digest)",
    "none": " (a label)",
}


def print_story(event: Record, config: Path) -> None:
    say(f"Event {event['id']} from {event['source']}: {event['state']}")
    say(f"Key   {printable(event['key'])}{_KEYINGS.get(event['keyed_by'], '')}")
    if event["type"]:
        say(f"Type  {printable(event['type'])}")
    say("\nReceipts")
    for receipt in event["receipts"]:
        kind = "verified" if receipt["number"] == 1 else f"copy {receipt['number']}, ignored"
        say(f"{local_time(receipt['received_at'])}  {kind}, from {receipt['address']} to {receipt['source']}", 2)
    say(f"\nRequest\n  {event['method']} {'?' + printable(event['query']) if event['query'] else ''}")
    if event["erased_at"]:
        say(f"Its query, headers and body were erased at {local_time(event['erased_at'])}.", 2)
    else:
        print_content(event)
    for delivery in event["deliveries"]:
        _print_delivery(delivery)
    if event["conflicts"]:
        say(f"\nIts key came again with another body: see event {', '.join(map(str, event['conflicts']))}.")
    if event["diff"] is not None:
        say(f"\nDifference from event {event['conflicts_with']}")
        say("\n".join(event["diff"]) or "None in the body; compare their types and queries.", 2)
    elif event["conflicts_with"]:
        say(f"\nIt has the key of event {event['conflicts_with']}. One of the two bodies is no longer kept.")
    if event["actions"]:
        say("\nActions")
    for action in event["actions"]:
        detail = f" ({action['detail']})" if action["detail"] else ""
        say(printable(f"{local_time(action['at'])}  {action['action']}{detail} by {action['actor']}"), 2)
    if choices := _choices(event):
        say("\nWhat you can do")
        for purpose, words in choices:
            say(printable(f"{purpose + ':':24}{command_line(f'events {words}', config)}"), 2)


def print_content(record: Record) -> None:
    for name, value in record["headers"].items():
        say(printable(f"{name}: {value}"), 2)
    body = record["body"]
    more = f"\n... {len(body) - _MOST_BODY_SHOWN:,} more characters; --json prints them all"
    say(f"\n{body[:_MOST_BODY_SHOWN]}{more if len(body) > _MOST_BODY_SHOWN else ''}", 2)


def _print_delivery(delivery: Record) -> None:
    remark = ""
    if delivery["waits_for"]:
        remark = f", waiting for event {delivery['waits_for']} with the same order_by value"
    elif delivery["report_due_at"]:
        remark = f", taken by the workflow, which is to report back by {local_time(delivery['report_due_at'])}"
    elif delivery["next_attempt_at"]:
        remark = (
            ", the destination is paused" if delivery["paused"] else f", due {local_time(delivery['next_attempt_at'])}"
        )
    say(f"\nDelivery to {delivery['destination']}: {delivery['state']}{remark}")
    say(f"Idempotency-Key {delivery['idempotency_key']}", 2)
    for attempt in delivery["history"]:
        status = f" {attempt['status']}" if attempt["status"] else ""
        ending = f"{attempt['outcome']}{status} in {attempt['duration_ms']} ms"
        say(f"{local_time(attempt['started_at'])}  attempt {attempt['number']}: {ending}", 2)
        if attempt["explanation"]:
            say(attempt["explanation"].rstrip(), 6)
        for line in attempt["answer"].splitlines():
            say(f"> {line}", 6)
    for step in delivery["steps"]:
        ending = "started, not finished" if step["result"] is None else f"done, {step['result'][:200]}"
        say(printable(f"{local_time(step['started_at'])}  step {step['name']}: {ending}"), 2)
    explained = delivery["history"] and (delivery["history"][-1]["explanation"] or "").startswith(
        delivery["note"] or ""
    )
    if delivery["note"] and not explained:
        say(delivery["note"], 2)


def _choices(event: Record) -> list[tuple[str, str]]:
    number = event["id"]
    if event["state"] == "conflict":
        return [("Deliver it too", f"release {number}"), ("Set it aside", f"dismiss {number}")]
    if event["state"] not in ("failed", "held"):
        return []
    in_doubt = [step["name"] for each in event["deliveries"] for step in each["steps"] if step["result"] is None]
    return [
        ("Try again", f"retry {number}"),
        *(("The step did happen", f"step-done {number} {shlex.quote(name)} --result JSON") for name in in_doubt),
        ("It all did happen", f"done {number}"),
        ("Give up", f"cancel {number}"),
    ]
