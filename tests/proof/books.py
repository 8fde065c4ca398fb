"""What a store should hold if the promises are kept, in plain Python that shares no logic with it."""

from dataclasses import dataclass, field

DAY = 86_400_000
KEEP_BODIES, KEEP_KEYS = 30 * DAY, 90 * DAY
DESTINATIONS = ("careful", "idempotent")  # the first is ordered, and otherwise has the default settings
RETRIES = 2
SETTLED = ("delivered", "cancelled")


@dataclass(eq=False)
class Owed:
    event: "Kept"
    destination: str
    due_at: int
    state: str = "pending"
    id: int | None = None  # this and the key are the store's to choose
    idempotency_key: bytes | None = None
    setbacks: int = 0  # since it was created or retried, leaving out those of a destination that was unreachable

    @property
    def queue(self):
        return self.event.order if self.destination == "careful" else None


@dataclass(eq=False)
class Kept:
    id: int
    body: bytes
    order: str | None
    touched_at: int
    standing: str | None = None
    conflicts_with: tuple[int, bytes] | None = None
    owed: list[Owed] = field(default_factory=list)

    @property
    def latest(self):
        return {each.destination: each for each in self.owed}

    def owe(self, now, destinations=DESTINATIONS):
        self.owed += [Owed(self, name, now) for name in destinations]


class Books:
    def __init__(self):
        self.events = {}
        self.ids_used = set()
        self._keys = {}  # each one's event id, body and expiry
        self._heads = {}

    @property
    def deliveries(self):
        return [each for event in self.events.values() for each in event.owed]

    def arrive(self, key, body, order, admission, now):
        owner, first_body, expires_at = self._keys.get(key, (None, None, now))
        if expires_at <= now:
            assert admission.novelty == "accepted", "a new event was taken for an old one"
            self._keys[key] = admission.event_id, body, now + KEEP_KEYS
            self._keep(Kept(admission.event_id, body, order, now)).owe(now)
        elif body == first_body or any(each.conflicts_with == (owner, body) for each in self.events.values()):
            assert (admission.novelty, admission.event_id) == ("duplicate", owner), "a copy was not known as one"
        else:
            assert (admission.novelty, admission.event_id) == ("conflict", owner), "two events were merged"
            self._keep(Kept(admission.conflict_id, body, order, now, "conflict", (owner, body)))

    def _keep(self, event):
        assert event.id not in self.ids_used, "an event's id was given out twice"
        self.ids_used.add(event.id)
        self.events[event.id] = event
        return event

    def advance_queues(self):
        """A queue's head stays until it is settled. Then the oldest is next."""
        self._heads = {queue: head for queue, head in self._heads.items() if head.state not in SETTLED}
        for each in sorted(self.deliveries, key=lambda each: each.id):
            if each.queue and each.state not in SETTLED:
                self._heads.setdefault(each.queue, each)

    def due(self, destination, now):
        waiting = [each for each in self.deliveries if (each.destination, each.state) == (destination, "pending")]
        free = [each for each in waiting if each.due_at <= now and self._heads.get(each.queue, each) is each]
        return sorted(free, key=lambda each: (each.due_at, each.id))

    def end(self, owed, outcome, finish):
        """The outcome table."""
        owed.setbacks += outcome in ("refused", "failed", "unknown")
        if outcome == "done":
            allowed = {"delivered"}
        elif owed.destination == "careful" and outcome in ("failed", "unknown"):
            allowed = {"failed" if outcome == "failed" else "held"}
        elif outcome in ("unreachable", "unstarted") or owed.setbacks <= RETRIES:
            allowed = {"pending"}
        else:
            allowed = {"pending", "failed"}
        assert finish.state in allowed, f"{outcome} at {owed.destination} left it {finish.state}"
        owed.state, owed.due_at = str(finish.state), finish.due_at

    def act(self, move, event, state, now):
        """Returns how many things a person's move changes. `state` is the one that they named, if any."""
        changed = getattr(self, f"_{move}")(event, state, now)
        if changed:
            event.touched_at = max(event.touched_at, now)
        return changed

    def _retry(self, event, state, now):
        return self._move(event, [state] if state else ["failed", "held"], "pending", now) if event.body else 0

    def _cancel(self, event, state, now):
        return self._move(event, ["failed", "held", "pending"], "cancelled", now)

    def _done(self, event, state, now):
        return self._move(event, [state] if state else ["failed", "held"], "delivered", now)

    def _move(self, event, states, to, now):
        chosen = [each for each in event.owed if each.state in states]
        if to == "pending":  # what was cancelled and then replayed stays as it is
            chosen = [each for each in chosen if each.state != "cancelled" or each in event.latest.values()]
        for each in chosen:
            each.state, each.due_at, each.setbacks = to, now, 0
        return len(chosen)

    def _replay(self, event, state, now):
        under_way = {each.destination for each in event.owed if each.state in ("pending", "running")}
        again = sorted({each.destination for each in event.owed} - under_way) if event.body else []
        stopped = [each for each in event.owed if each.destination in again and each.state in ("failed", "held")]
        event.owe(now, again)
        for each in stopped:
            each.state, each.due_at = "cancelled", now
            if self._heads.get(each.queue) is each:
                self._heads[each.queue] = event.latest[each.destination]
        return len(again)

    def _release(self, event, state, now):
        if event.standing != (state or "conflict") or not event.body:
            return 0
        event.standing = "released"
        event.owe(now)
        return 1

    def _dismiss(self, event, state, now):
        if event.standing != "conflict":
            return 0
        event.standing = "dismissed"
        return 1

    def _erase(self, event, state, now):
        if not (self._settled(event) and event.body):
            return 0
        event.body = b""
        return 1

    def _settled(self, event):
        """A conflict needs both of its bodies until a person has compared them."""
        conflicts = [each for each in self.events.values() if each.standing == "conflict"]
        compared = any(event.id in (each.id, each.conflicts_with[0]) for each in conflicts)
        return not compared and all(each.state in SETTLED for each in event.owed)

    def prune(self, now):
        self._keys = {key: held for key, held in self._keys.items() if held[2] > now}
        for event in list(self.events.values()):
            old = max([event.touched_at, *(each.due_at for each in event.owed)]) < now - KEEP_BODIES
            delivered_or_erased = all(each.state == "delivered" for each in event.latest.values()) or not event.body
            if old and delivered_or_erased and self._settled(event):
                del self.events[event.id]
