"""The child process of screening.py. It is sent a body in pieces and then a question, and gives one answer."""

import contextlib
import functools
import os
import pickle

from msgspec import Struct
from msgspec.structs import replace

from oncehook.delivery.channel import Unframer, frame, join_server
from oncehook.model import Rejected, Request, storable
from oncehook.notation.units import KB
from oncehook.verify import Verifier


class Question(Struct):
    sender: bytes  # pickled by the server
    request: Request
    now: float


class Answer(Struct):
    """Why the request is rejected. With no status, it has passed."""

    status: int | None = None
    message: str = ""
    reason: str = ""


@functools.lru_cache(maxsize=64)
def _verifier(sender: bytes) -> Verifier:
    return Verifier(pickle.loads(sender), deferred="fingerprint")


def _answer(question: Question, body: bytes) -> Answer:
    try:
        _verifier(question.sender).admit_blocking(replace(question.request, body=body), question.now, confirm=False)
    except Rejected as error:
        return Answer(error.status, error.message, storable(str(error)))
    return Answer()


def main() -> None:
    server, pieces = join_server(), []
    unframer: Unframer[bytes | Question] = Unframer(bytes | Question)
    with contextlib.suppress(ConnectionError):
        while data := server.recv(256 * KB):
            for message in unframer.feed(data):
                if isinstance(message, bytes):
                    pieces.append(message)
                else:
                    server.sendall(frame(_answer(message, b"".join(pieces))))
                    pieces.clear()
    os._exit(0)  # pyreqwest's thread aborts a process that shuts down in the usual way


if __name__ == "__main__":
    main()
