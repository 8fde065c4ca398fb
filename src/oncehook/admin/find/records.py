"""Events as plain data with secrets masked: what the CLI prints as JSON, and builds its text from."""

import contextlib
import re
from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from itertools import accumulate
from typing import Any

import msgspec

from oncehook.model import Keying, Millis, Problem, Standing, State, wall_clock
from oncehook.notation.tables import Mistake
from oncehook.notation.units import Duration
from oncehook.store import actions, queries
from oncehook.store.batch import Session
from oncehook.store.queries import Content, Delivery, Story, Summary
from oncehook.store.rejected import Rejection

Record = dict[str, Any]
Mask = Callable[[str | None, bytes], bytes]
"""Takes a source's name and something it sent, and hides the secrets in it."""

_MOST_DIFF_LINES = 1000  # comparing takes time with the square of this
_DIFF_CONTEXT = 2
_LARGEST_SPREAD = 1024**2
_DEEPEST_SPREAD = 100


class NotFound(Problem):
    """There is no such event, request, source or destination."""


def iso(at: Millis) -> str:
    return datetime.fromtimestamp(at / 1000, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_time(text: str, zone: tzinfo | None = None) -> Millis:
    """A span back from now ("2h"), or a date with an optional time, in `zone` (or local) unless it names its own."""
    try:
        return wall_clock() - Duration.parse(text)
    except Mistake:
        pass
    with contextlib.suppress(ValueError):
        moment = datetime.fromisoformat(text.strip().upper())
        if 1900 <= moment.year <= 9000:  # at the calendar's ends, a change of zone overflows
            return round(moment.replace(tzinfo=moment.tzinfo or zone).timestamp() * 1000)
    raise Problem(f'"{text}" is not a time. Write "2h", "7d", "2027-01-31" or "2027-01-31 14:00".')


def as_text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def event_record(summary: Summary) -> Record:
    return {
        "id": summary.id,
        "key": summary.key,
        "source": summary.source,
        "type": summary.type,
        "state": summary.state,
        "received_at": iso(summary.received_at),
        "keyed_by": summary.keying,
        "conflicts_with": summary.conflicts_with,
        "duplicates": summary.copies,
        "erased_at": summary.erased_at and iso(summary.erased_at),
        "note": note_on(summary),
        "deliveries": [_delivery_record(each) for each in summary.deliveries],
    }


def note_on(summary: Summary) -> str:
    """Why it is in its state, in one line."""
    notes = [
        f"{each.destination}: {why}"
        for each in summary.deliveries
        if each.state == summary.state and (why := _waiting_for(each) or each.note)
    ]
    if summary.state is Standing.CONFLICT:
        notes.append(f"differs from event {summary.conflicts_with}")
    if summary.keying is Keying.FALLBACK:
        notes.append("keyed by digest")
    return "; ".join(notes)


def _waiting_for(delivery: Delivery) -> str | None:
    if delivery.awaits_report:
        return "the workflow has it, and is to report back"
    return "waits behind an earlier event" if delivery.blocked else None


def _delivery_record(delivery: Delivery) -> Record:
    waits = delivery.state is State.PENDING and not _waiting_for(delivery)
    return {
        "id": delivery.id,
        "destination": delivery.destination,
        "state": delivery.state,
        "attempts": delivery.attempts,
        "blocked": delivery.blocked,
        "next_attempt_at": iso(delivery.due_at) if waits else None,
        "report_due_at": iso(delivery.due_at) if delivery.awaits_report else None,
        "note": delivery.note,
        "idempotency_key": delivery.idempotency_key,
    }


async def require_story(session: Session, event_id: int) -> Story:
    story = await queries.story(session, event_id) if 0 < event_id < 2**63 else None
    if story is None:
        raise NotFound(f"There is no event {event_id}.")
    return story


def content_record(source: str, content: Content, mask: Mask) -> Record:
    return {
        "method": content.method,
        "query": as_text(mask(source, content.query.encode())),
        "headers": {name: as_text(mask(source, value.encode())) for name, value in content.headers.items()},
        "body": as_text(mask(source, content.body)),
    }


async def story_record(session: Session, event_id: int, mask: Mask) -> Record:
    story = await require_story(session, event_id)
    summary, content = story.summary, story.content

    def shown(data: bytes) -> str:
        return as_text(mask(summary.source, data))

    record = event_record(summary)
    paused = await queries.paused(session)
    for delivery in record["deliveries"]:
        delivery["paused"] = delivery["destination"] in paused
        delivery["waits_for"] = await queries.blocker(session, delivery["id"]) if delivery["blocked"] else None
        delivery["history"], delivery["steps"] = (
            _history(story, delivery["id"], shown),
            _steps(story, delivery["id"], shown),
        )
    original = await queries.story(session, summary.conflicts_with) if summary.conflicts_with else None
    if summary.erased_at or (original and original.summary.erased_at):
        original = None
    return {
        **record,
        **content_record(summary.source, content, mask),
        "receipts": [
            {
                "number": each.number,
                "received_at": iso(each.received_at),
                "source": each.source,
                "address": each.address,
            }
            for each in story.receipts
        ],
        "conflicts": story.conflicts,
        "diff": _diff(shown(original.content.body), shown(content.body)) if original else None,
        "actions": [
            {"at": iso(each.at), "actor": each.actor, "action": each.action, "detail": each.detail}
            for each in story.actions
        ],
    }


def _history(story: Story, delivery_id: int, shown: Callable[[bytes], str]) -> list[Record]:
    return [
        {
            "number": each.number,
            "started_at": iso(each.started_at),
            "duration_ms": each.duration,
            "outcome": each.outcome,
            "status": each.status,
            "explanation": each.explanation,
            "answer": shown(each.answer),
        }
        for each in story.attempts
        if each.delivery_id == delivery_id
    ]


def _steps(story: Story, delivery_id: int, shown: Callable[[bytes], str]) -> list[Record]:
    return [
        {
            "name": each.name,
            "started_at": iso(each.started_at),
            "finished_at": each.finished_at and iso(each.finished_at),
            "result": None if each.result is None else shown(each.result),
        }
        for each in story.steps
        if each.delivery_id == delivery_id
    ]


def _diff(original: str, other: str) -> list[str]:
    import difflib

    old, new = _lines(original), _lines(other)
    same = next(
        (n for n, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]), min(len(old), len(new))
    )
    start = max(0, same - _DIFF_CONTEXT) if max(len(old), len(new)) > _MOST_DIFF_LINES else 0
    end = start + _MOST_DIFF_LINES
    lines = difflib.unified_diff(old[start:end], new[start:end], "original", "conflict", lineterm="", n=_DIFF_CONTEXT)
    return [
        *lines,
        *([f"@@ only lines {start + 1} to {end} were compared @@"] if start or old[end:] or new[end:] else []),
    ]


def _lines(body: str) -> list[str]:
    """A line for each value of JSON or of a form, so that a difference shows as one line."""
    return (spread(body) if body.lstrip()[:1] in ("{", "[") else body.replace("&", "&\n")).splitlines()


def spread(body: str) -> str:
    """JSON with a line for each value, digits untouched. Anything else comes back as it is."""
    try:
        if len(body) <= _LARGEST_SPREAD and _depth(body) <= _DEEPEST_SPREAD:  # indenting costs lines times depth
            return msgspec.json.format(body)
    except (ValueError, RecursionError):
        pass
    return body


def _depth(json: str) -> int:
    brackets = re.sub(r'"(?:[^"\\]++|\\.)*+"?|[^][{}"]+', "", json)
    return max(accumulate(1 if each in "[{" else -1 for each in brackets), default=0)


async def action_records(session: Session, limit: int, before: int | None = None) -> list[Record]:
    return [
        {"id": id, "at": iso(deed.at), "actor": deed.actor, "action": deed.action, "event": event, "detail": detail}
        for id, deed, event, detail in await actions.latest(session, limit, before)
    ]


def rejection_record(rejection: Rejection, mask: Mask | None = None) -> Record:
    """With a mask, the request's headers and body too."""
    request = rejection.request
    record = {
        "id": rejection.id,
        "received_at": iso(rejection.received_at),
        "source": rejection.source,
        "status": rejection.status,
        "reason": rejection.reason,
        "address": request.address,
        "method": request.method,
        "path": request.url,
        "whole": rejection.whole,
    }
    if mask:
        record |= {"headers": request.headers, "body": as_text(mask(rejection.source, request.body))}
    return record
