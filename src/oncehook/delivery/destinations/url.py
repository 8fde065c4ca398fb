"""A URL as a destination."""

import contextlib
import functools
import ipaddress
import re
from datetime import timedelta
from importlib.metadata import version
from urllib.parse import urlsplit

from pyreqwest.client import Client, ClientBuilder
from pyreqwest.exceptions import BuilderError, PyreqwestError, RequestTimeoutError
from pyreqwest.response import Response

from oncehook.config import Destination
from oncehook.delivery import outcomes
from oncehook.delivery.destinations.base import ANSWER_KEPT, Assignment, Target
from oncehook.delivery.destinations.outgoing import Outgoing
from oncehook.delivery.n8n_answers import SKIPPED
from oncehook.model import LARGEST_REPLY, Clock, Job, Outcome, Reply, Result
from oncehook.notation.bodies import parse_body
from oncehook.notation.tables import read_text
from oncehook.notation.templates import TemplateFailed

_CONNECT_TIMEOUT = timedelta(seconds=10)
_PROBE_TIMEOUT = timedelta(seconds=5)
_IDLE_TIMEOUT = timedelta(seconds=1)  # Node closes at 5 s and Gunicorn at 2; reuse at that moment is an unknown
# The exception's class does not tell: ConnectError is also raised after the whole request was received.
_NEVER_SENT = "client error (Connect)"


class UrlTarget(Target):
    def __init__(self, assignment: Assignment, clock: Clock) -> None:
        destination = self._destination = assignment.destination
        self._clock = clock
        self._answers_for = assignment.answers_for
        self._outgoing = Outgoing(assignment)
        self._method = (destination.method or "post").upper()
        self._success_codes = frozenset(destination.success_codes or ())
        self._usual_limit = LARGEST_REPLY if destination.success_when else ANSWER_KEPT + assignment.scrubber.longest
        self._client = _shared_client(*_client_settings(destination, self._outgoing.fixed_url))

    async def attempt(self, job: Job) -> Result:
        url, headers, body = self._outgoing.build(job, self._clock())
        wanted = job.source in self._answers_for
        limit = LARGEST_REPLY if wanted else self._usual_limit
        try:
            builder = self._client.request(self._method, url).headers(headers).body_bytes(body)
            request = builder.streamed_read_buffer_limit(0).build_streamed()  # or a cut body hides the status
        except (BuilderError, ValueError) as error:
            return Result(Outcome.HOPELESS, f"the request cannot be built: {causes_of(error)}")
        try:
            async with request as response:
                try:
                    answer = bytes(await response.body_reader.read(limit + 1) or b"")
                    whole = len(answer) <= limit
                except PyreqwestError:  # the status has arrived, and still counts
                    answer, whole = b"", False
                return self._judge(response, answer, whole, wanted, len(body))
        except PyreqwestError as error:
            return self._judge_error(error)

    def _judge(self, response: Response, answer: bytes, whole: bool, wanted: bool, sent: int) -> Result:
        status = response.status
        if status in self._success_codes and status >= 300:
            result = Result(Outcome.DONE, None, status, answer)
        else:
            result = Result(*outcomes.judge_answer(status, answer, sent), status, answer)
        if result.outcome is not Outcome.DONE:
            result.retry_after = outcomes.retry_after(_header(response, "retry-after"), self._clock())
            if location := _header(response, "location"):
                result.explanation = f"{result.explanation}. Redirects are not followed; Location: {location}"
            return result
        if self._destination.success_when:
            self._apply_success_when(result, response, whole)
        if self._destination.confirm == "callback" and result.outcome is Outcome.DONE and answer != SKIPPED:
            result.outcome, result.explanation = Outcome.STARTED, "the workflow has started, and is to report back"
        if wanted and result.outcome is Outcome.DONE:
            if whole:
                result.reply = Reply(status, answer, _header(response, "content-type") or "application/octet-stream")
            else:
                result.explanation = "the answer was cut off or over 1 MB, so the sender gets the fallback"
        return result

    def _apply_success_when(self, result: Result, response: Response, whole: bool) -> None:
        condition = self._destination.success_when
        assert condition
        if not whole and "body" in condition.names:
            result.outcome = Outcome.UNKNOWN
            result.explanation = "the answer was cut off or over 1 MB, so `success_when` cannot be judged"
            return
        headers = {"content-type": _header(response, "content-type") or ""}
        parsed = parse_body(result.answer, headers)
        body = result.answer.decode(errors="replace").strip() if parsed is None else parsed
        try:
            if not condition.holds({"status": result.status, "body": body, "headers": dict(response.headers)}):
                result.outcome = Outcome.FAILED
                result.explanation = f"answered {result.status}, but `success_when` does not hold"
        except TemplateFailed as error:
            result.outcome, result.explanation = Outcome.UNKNOWN, f"`success_when` cannot be judged: {error}"

    def _judge_error(self, error: PyreqwestError) -> Result:
        causes = causes_of(error)
        if _NEVER_SENT in causes:
            reason = causes.rpartition(f"{_NEVER_SENT}: ")[2]
            hint = ". For a private certificate authority, set ca_file" if "UnknownIssuer" in causes else ""
            return Result(Outcome.UNREACHABLE, f"could not connect: {reason}{hint}")
        if isinstance(error, RequestTimeoutError):
            return Result(Outcome.UNKNOWN, f"no answer within {self._destination.timeout}; the work may be going on")
        return Result(Outcome.UNKNOWN, f"the connection broke after the request was sent: {causes}")

    async def probe(self) -> bool:
        with contextlib.suppress(PyreqwestError):
            async with self._client.head(self._outgoing.fixed_url).timeout(_PROBE_TIMEOUT).build_streamed() as response:
                return outcomes.shows_life(response.status)
        return False

    async def close(self) -> None:
        """The client is shared, and its idle connections close by themselves."""


def build_client(destination: Destination, url: str) -> Client:
    return _new_client(*_client_settings(destination, url))


def _client_settings(destination: Destination, url: str) -> tuple[timedelta, bool, str]:
    authorities = read_text(destination.ca_file) if destination.ca_file else ""
    return timedelta(milliseconds=destination.timeout), _is_local(urlsplit(url).hostname or ""), authorities


def _new_client(timeout: timedelta, local: bool, authorities: str) -> Client:
    builder = (
        ClientBuilder()
        .user_agent(f"oncehook/{version('oncehook')}")
        .follow_redirects(False)
        .timeout(timeout)
        .connect_timeout(min(_CONNECT_TIMEOUT, timeout / 2))  # must strike first, or "never sent" cannot be told
        .pool_idle_timeout(_IDLE_TIMEOUT)
        .gzip(False).brotli(False).zstd(False).deflate(False)
    )  # fmt: skip
    if local:
        builder = builder.no_proxy()
    for certificate in re.findall(r"(?s)-----BEGIN CERT.*?END CERTIFICATE-----", authorities):
        builder = builder.add_root_certificate_pem(certificate.encode())
    return builder.build()


# Each client loads the system's root certificates, so destinations share one where they can.
_shared_client = functools.cache(_new_client)


def _is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_private
    except ValueError:
        return "." not in host or host.endswith((".localhost", ".internal", ".local"))


def _header(response: Response, name: str) -> str | None:
    try:
        return response.get_header(name)
    except ValueError:  # not ASCII
        return None


def causes_of(error: Exception) -> str:
    """The chain of causes without the URL, whose query may hold a secret."""
    causes = [cause["message"] for cause in (getattr(error, "details", None) or {}).get("causes") or ()]
    told = ": ".join(cause for cause in causes if not cause.startswith("error sending request")) or str(error)
    return re.sub(r"\w+://\S+", "the URL", told)
