"""Serve moto's AWS emulator on loopback. Usage: moto_server.py PORT

moto is kinder than SQS in ways that would hide faults in a consumer, and breaks
FIFO order on redelivery. This replaces those parts of its SQS backend.
transport/sqs/emulator_test.go pins each correction.
"""

import copy
import logging
import re
import secrets
import sys
import time
from typing import Any

from moto.core.responses import ActionResult
from moto.moto_server.werkzeug_app import (
    DomainDispatcherApplication,
    create_backend_app,
)
from moto.sqs import models
from moto.sqs.exceptions import (
    BatchRequestTooLong,
    InvalidParameterValue,
    ReceiptHandleIsInvalid,
    SQSException,
)
from moto.sqs.responses import SQSResponse
from werkzeug.serving import run_simple

DEDUPE_SECONDS = 300
MAX_HIDDEN_MS = 12 * 3600 * 1000
MAX_ATTRIBUTES = 10
MAX_BATCH_BYTES = 1 << 20
FORBIDDEN = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
ATTRIBUTE_NAME = re.compile(r"(?!(?i:aws|amazon)\.)[\w-]+(\.[\w-]+)*", re.ASCII)
FIFO_ID = re.compile("[!-~]{1,128}")

Json = dict[str, Any]


def now_ms() -> float:
    return time.time() * 1000


def size_of(body: str, attributes: Json | None) -> int:
    size = len(body.encode())
    for name, a in (attributes or {}).items():
        value = a.get("BinaryValue") or (a.get("StringValue") or "").encode()
        size += len(name) + len(a["DataType"]) + len(value)
    return size


def check_content(limit: int, body: str, attributes: Json, ids: list[Any]) -> None:
    if not body:
        raise InvalidParameterValue("The message body must not be empty.")
    texts = [body] + [a.get("StringValue") or "" for a in attributes.values()]
    if any(FORBIDDEN.search(text) for text in texts):
        raise SQSException("InvalidMessageContents", "Invalid characters found.")
    if len(attributes) > MAX_ATTRIBUTES:
        raise InvalidParameterValue("Number of message attributes exceeds 10.")
    for name, a in attributes.items():
        if len(name) > 256 or not ATTRIBUTE_NAME.fullmatch(name):
            raise InvalidParameterValue("A message attribute's name is invalid.")
        if not a.get("StringValue") and not a.get("BinaryValue"):
            raise InvalidParameterValue("A message attribute has no value.")
    if any(i is not None and not FIFO_ID.fullmatch(i) for i in ids):
        raise InvalidParameterValue("A group or deduplication ID is invalid.")
    if size_of(body, attributes) > limit:
        raise InvalidParameterValue(f"Message must be shorter than {limit} bytes.")


def failure(entry: Json, error: SQSException) -> Json:
    return {
        "Id": entry["Id"],
        "SenderFault": True,
        "Code": error.code,
        "Message": error.message,
    }


class Queue(models.Queue):
    # moto reads the name of the service from a model's module.
    __module__ = models.__name__

    def __init__(self, *args: Any, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self.sent_at: dict[str, float] = {}
        self.by_handle: dict[str, models.Message] = {}
        self.received_at: dict[str, float] = {}

    @property
    def changed(self) -> Any:
        """The lock on the messages, notified when one may have become available."""
        return self._messages_lock

    def add_message(self, message: models.Message) -> None:
        """Drop a repeated deduplication ID even if its first message is gone."""
        with self.changed:
            if self.fifo_queue and message.deduplication_id:
                first = self.sent_at.get(message.deduplication_id, 0)
                if time.time() - first < DEDUPE_SECONDS:
                    return
                self.sent_at[message.deduplication_id] = time.time()
            self._messages.append(message)
            self.changed.notify_all()

    def current(self, handle: str) -> models.Message | None:
        """The message, unless it has gone or been received again since."""
        if handle not in self.received_at:
            raise ReceiptHandleIsInvalid()
        return self.by_handle.get(handle)

    def remove(self, message: models.Message) -> None:
        self.by_handle.pop(message.receipt_handle, None)
        if message in self._messages:  # not after a purge
            self._messages.remove(message)

    def delete_message(self, receipt_handle: str) -> None:
        """A stale handle succeeds and deletes nothing."""
        with self.changed:
            if message := self.current(receipt_handle):
                self.remove(message)
                if self.fifo_queue:
                    self.changed.notify_all()

    def change_visibility(self, handle: str, seconds: int) -> None:
        """Only a message in flight, and for 12 hours from its receive."""
        with self.changed:
            message, now = self.current(handle), now_ms()
            if message is None or message.visible_at <= now:
                raise SQSException(
                    "AWS.SimpleQueueService.MessageNotInflight",
                    "The message is not in flight.",
                )
            if now + seconds * 1000 - self.received_at[handle] > MAX_HIDDEN_MS:
                raise InvalidParameterValue("Total VisibilityTimeout is beyond 43200.")
            sooner = now + seconds * 1000 < message.visible_at
            message.visible_at = now + seconds * 1000 if seconds else 0
            if sooner:
                self.changed.notify_all()

    def take(self, count: int, visibility: int) -> list[models.Message]:
        """A group is busy while one of its messages is hidden, judged once."""
        now = now_ms()
        busy = set()
        if self.fifo_queue:
            busy = {m.group_id for m in self.by_handle.values() if m.visible_at > now}
        taken, gone = [], []
        for m in self._messages:
            if m.visible_at > now or m.delayed_until > now or m.group_id in busy:
                continue
            if now - m.sent_timestamp > self.message_retention_period * 1000:
                gone.append((m, None))
            elif (
                self.dead_letter_queue
                and m.approximate_receive_count
                >= self.redrive_policy["maxReceiveCount"]
            ):
                gone.append((m, self.dead_letter_queue))
            else:
                taken.append(self.hand_out(m, now, visibility))
                if len(taken) == count:
                    break
        for m, dead_letters in gone:
            self.remove(m)
            if dead_letters:
                m.source_arn = self.queue_arn
                if self.fifo_queue:
                    m.deduplication_id = m.id
                dead_letters.add_message(m)
        return taken

    def hand_out(self, m: models.Message, now: float, visibility: int) -> Any:
        self.by_handle.pop(m.receipt_handle, None)
        m.receipt_handle = secrets.token_hex(24)
        m.approximate_receive_count += 1
        if not m.approximate_first_receive_timestamp:
            m.approximate_first_receive_timestamp = int(now)
        m.visible_at = now + visibility * 1000
        self.by_handle[m.receipt_handle] = m
        self.received_at[m.receipt_handle] = now
        return copy.copy(m)

    def receive(self, count: int, wait: int, visibility: int) -> list[models.Message]:
        """Sleep until something changes. moto spins while a group is busy."""
        end = now_ms() + wait * 1000
        with self.changed:
            while True:
                now = now_ms()
                taken = self.take(count, visibility)
                if taken or now >= end:
                    # Other polls must now also wake when these become visible.
                    if taken:
                        self.changed.notify_all()
                    return taken
                times = (max(m.visible_at, m.delayed_until) for m in self._messages)
                wake = min((t for t in times if t > now), default=end)
                self.changed.wait((min(wake, end) - now) / 1000)


def correct_sqs() -> None:
    backend = models.SQSBackend
    moto_send = backend.send_message
    moto_receive_reply = SQSResponse.receive_message

    def send_message(self: Any, name: str, body: str, **kwargs: Any) -> Any:
        check_content(
            self.get_queue(name).maximum_message_size,
            body,
            kwargs.get("message_attributes") or {},
            [kwargs.get("group_id"), kwargs.get("deduplication_id")],
        )
        return moto_send(self, name, body, **kwargs)

    def send_message_batch(self: Any) -> Any:
        """A bad entry fails alone, inside a successful call."""
        name, entries = self._get_queue_name(), self._get_param("Entries", [])
        self.sqs_backend.get_queue(name)
        if not 0 < len(entries) <= 10 or len({e["Id"] for e in entries}) < len(entries):
            raise InvalidParameterValue("A batch has 1 to 10 entries with distinct IDs.")
        size = sum(size_of(e["MessageBody"], e.get("MessageAttributes")) for e in entries)
        if size > MAX_BATCH_BYTES:
            raise BatchRequestTooLong(size)
        sent, failed = [], []
        for e in entries:
            try:
                m = self.sqs_backend.send_message(
                    name,
                    e["MessageBody"],
                    message_attributes=e.get("MessageAttributes"),
                    delay_seconds=e.get("DelaySeconds"),
                    group_id=e.get("MessageGroupId"),
                    deduplication_id=e.get("MessageDeduplicationId"),
                )
            except SQSException as error:
                failed.append(failure(e, error))
                continue
            result = {"Id": e["Id"], "MessageId": m.id, "MD5OfMessageBody": m.body_md5}
            if m.message_attributes:
                result["MD5OfMessageAttributes"] = m.attribute_md5
            sent.append(result)
        return ActionResult({"Successful": sent, "Failed": failed})

    def receive_message(
        self: Any, name: str, count: int, wait: int, visibility: int, names: Any = None
    ) -> list[models.Message]:
        taken = self.get_queue(name).receive(count, wait, int(visibility))
        for m in taken:
            models._filter_message_attributes(m, names or [])
        return taken

    def receive_reply(self: Any) -> Any:
        """Say where a redriven message came from."""
        reply = moto_receive_reply(self)
        queue = self.sqs_backend.get_queue(self._get_queue_name())
        for m in reply.result.get("Messages") or []:
            source = getattr(queue.by_handle.get(m["ReceiptHandle"]), "source_arn", None)
            if source and "Attributes" in m:
                m["Attributes"]["DeadLetterQueueSourceArn"] = source
        return reply

    def change_visibility(
        self: Any, queue_name: str, receipt_handle: str, visibility_timeout: int
    ) -> None:
        self.get_queue(queue_name).change_visibility(receipt_handle, visibility_timeout)

    def change_visibility_batch(self: Any, name: str, entries: list[Json]) -> Any:
        queue, changed, failed = self.get_queue(name), [], []
        for e in entries:
            try:
                queue.change_visibility(e["ReceiptHandle"], int(e["VisibilityTimeout"]))
                changed.append(e["Id"])
            except SQSException as error:
                failed.append(failure(e, error))
        return changed, failed

    models.Queue = Queue
    backend.send_message = send_message
    backend.receive_message = receive_message
    backend.change_message_visibility = change_visibility
    backend.change_message_visibility_batch = change_visibility_batch
    SQSResponse.send_message_batch = send_message_batch
    SQSResponse.receive_message = receive_reply


def main() -> None:
    if len(sys.argv) != 2 or not sys.argv[1].isdigit():
        sys.exit(__doc__)
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    correct_sqs()
    app = DomainDispatcherApplication(create_backend_app)
    run_simple("127.0.0.1", int(sys.argv[1]), app, threaded=True)


if __name__ == "__main__":
    main()
