"""A Redis stream as a destination: one entry and a marker for the delivery, in one script."""

import contextlib

from redis import exceptions
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from oncehook.delivery.context import decode_headers, job_context
from oncehook.delivery.destinations.base import ALREADY_APPLIED, Assignment, Target
from oncehook.delivery.destinations.outgoing import BodyShape
from oncehook.model import Job, Millis, Outcome, Result

# A script is not rolled back, so the marker comes last, after two calls that change nothing have shown it can be set.
_APPEND = """
if redis.call('ZSCORE', KEYS[2], ARGV[1]) then return false end
redis.call('ZADD', KEYS[2], 'XX', ARGV[2], ARGV[1])
local entry = redis.call('XADD', KEYS[1], unpack(ARGV, 3))
redis.call('ZADD', KEYS[2], ARGV[2], ARGV[1])
return entry
"""


class RedisTarget(Target):
    def __init__(self, assignment: Assignment) -> None:
        destination = assignment.destination
        assert destination.redis
        assert destination.stream
        self._client = Redis.from_url(
            destination.redis.reveal(),
            socket_connect_timeout=10,
            socket_timeout=destination.timeout.seconds,
            retry=Retry(NoBackoff(), 1),  # once, for a connection that closed while idle; the marker makes it safe
            max_connections=destination.concurrency + 1,
        )
        self._append = self._client.register_script(_APPEND)
        self._markers = f"oncehook:markers:{assignment.marker_owner}"
        self._keys = [destination.stream, self._markers]
        self._trimming = ["MAXLEN", "~", str(destination.stream_length)] if destination.stream_length else []
        self._body = BodyShape(destination.body, destination.content_type) if destination.body else None

    async def attempt(self, job: Job) -> Result:
        headers = decode_headers(job.headers)
        body, content_type = job.body, headers.get("content-type", "")
        if self._body:
            body, content_type = self._body.fill(job_context(self._body.names, job, headers)), self._body.content_type
        marker = job.idempotency_key.hex()
        fields = (
            *("key", job.key, "type", job.type or "", "source", job.source, "idempotency_key", marker),
            *("query", job.query, "content_type", content_type, "body", body),
        )
        try:
            entry = await self._append(self._keys, [marker, job.received_at, *self._trimming, "*", *fields])
        except (exceptions.RedisError, OSError) as error:
            # No event's content can make Redis refuse: it is away, full, read-only or set up wrongly.
            return Result(Outcome.UNREACHABLE, f"Redis did not take it: {error}")
        return Result(Outcome.DONE, answer=b"entry " + entry) if entry else Result(Outcome.DONE, ALREADY_APPLIED)

    async def prune(self, before: Millis) -> None:
        with contextlib.suppress(exceptions.RedisError, OSError):
            while old := await self._client.zrangebyscore(self._markers, "-inf", f"({before}", start=0, num=1000):
                await self._client.zrem(self._markers, *old)

    async def close(self) -> None:
        await self._client.aclose()
