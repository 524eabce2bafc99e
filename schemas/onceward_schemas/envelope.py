"""The ledger's signature around a message: `{"body": ..., "key": ..., "signature": ...}`.

In canonical JSON the other two members have a fixed length, so a reader cuts the body out and
checks the signature before it parses a byte.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import TypeVar

from pydantic import ValidationError

from onceward_schemas.codes import Code, Invalid
from onceward_schemas.keys import SigningKey, is_signed
from onceward_schemas.model import Model, explain

Body = TypeVar("Body", bound=Model)

BUNDLE_BYTES = 256 * 1024

_HEAD = b'{"body":'
_TAIL = re.compile(rb',"key":"([\w-]{43})","signature":"([\w-]{85}[AQgw])"}')
_TAIL_BYTES = len(',"key":"","signature":""}') + 43 + 86


def sign(body: bytes, key: SigningKey) -> bytes:
    tail = f',"key":"{key.public}","signature":"{key.sign(body)}"}}'
    return _HEAD + body + tail.encode()


def body_of(envelope: bytes) -> bytes:
    """The signed bytes, unchecked."""
    return envelope[len(_HEAD) : -_TAIL_BYTES]


def verify(envelope: bytes, ledger_keys: Collection[str], kind: type[Body]) -> Body:
    """The message inside, if a pinned key signed it. Raises `Invalid`."""
    tail = _TAIL.fullmatch(envelope[-_TAIL_BYTES:])
    if not (tail and envelope.startswith(_HEAD)):
        raise Invalid(Code.MALFORMED, "This is not a signed message.")
    key, signature, body = tail[1].decode(), tail[2].decode(), body_of(envelope)
    if key not in ledger_keys:
        raise Invalid(Code.SIGNATURE_INVALID, f"It is signed by {key}, which isn't pinned.")
    if not is_signed(body, signature, key):
        raise Invalid(Code.SIGNATURE_INVALID, "It isn't as the ledger signed it.")
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        raise explain(error) from None


def sign_bundles(
    empty: Model, items: Sequence[Model], key: SigningKey, at_most: int = 1000
) -> Iterator[bytes]:
    """Copies of `empty` that hold the items between them. One signature then serves many."""
    before, after = empty.encode().split(b'"items":[]')
    bundles: list[list[bytes]] = []
    size = 0
    for item in map(Model.encode, items):
        if not bundles or len(bundles[-1]) == at_most or size + len(item) > BUNDLE_BYTES:
            bundles.append([])
            size = 0
        bundles[-1].append(item)
        size += len(item)
    for bundle in bundles:
        yield sign(b'%s"items":[%s]%s' % (before, b",".join(bundle), after), key)
