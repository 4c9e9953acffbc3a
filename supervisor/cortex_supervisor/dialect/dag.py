"""Cortex's history of actions, in the forms that Mayros asks for."""

from typing import Any
from urllib.parse import urlencode

from cortex_supervisor.cortex.lookups import parameters
from cortex_supervisor.cortex.messages import Answer, Request
from cortex_supervisor.cortex.routes import hex_id
from cortex_supervisor.dialect import names
from cortex_supervisor.dialect.documents import encoded, fields_of
from cortex_supervisor.dialect.scope import Scope


def history(scope: Scope, request: Request, answer: Answer) -> Answer:
    """Of one subject, or of one author."""
    by = "subject" if request.path.endswith("history") else "author"
    if not answer.body.startswith(b"[") or not scope.covers(parameters(request.target, by)[by]):
        return answer
    return answer._replace(body=b'{"actions":%b}' % names.in_actions(answer.body))


def to_verify(_: Scope, request: Request) -> Request:
    key = fields_of(request).get("public_key")
    if not isinstance(key, str) or not key.isascii():  # Other text can crash the connection in Cortex.
        return request
    return Request("GET", f"{request.path}?{urlencode({'public_key': key})}", request.headers)


def to_sync(_: Scope, request: Request) -> Request:
    """Cortex takes a hash as a list of its bytes."""
    fields = fields_of(request)
    changes = {name: [list(bytes.fromhex(each)) for each in fields[name]] for name in _in_hex(fields)}
    return request._replace(body=encoded(fields | changes)) if changes else request


def synced(_: Scope, request: Request, answer: Answer) -> Answer:
    """Hashes come back in the form in which they were sent."""
    if not _in_hex(fields_of(request)) or not (said := dict(answer.fields())):
        return answer
    said["remote_tips"] = [bytes(tip).hex() for tip in said["remote_tips"]]
    for action in said["actions"]:
        action["parents"] = [bytes(parent).hex() for parent in action["parents"]]
    return answer._replace(body=encoded(said))


def _in_hex(fields: dict[str, Any]) -> list[str]:
    lists = {name: given for name in ("local_tips", "want") if isinstance(given := fields.get(name), list) and given}
    return [name for name, given in lists.items() if all(isinstance(each, str) and hex_id(each) for each in given)]
