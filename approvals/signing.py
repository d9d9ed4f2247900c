"""Ed25519 signatures. Each names its key, and old keys stay so that old signatures verify."""

import base64
import hashlib
from functools import cache
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from approvals import vault
from approvals.models import SigningKey


class Signature(NamedTuple):
    key: str
    value: str


def ensure_key() -> None:
    """Create the first key, or else prove that this process can read the current one."""
    if not SigningKey.objects.exists():
        private = Ed25519PrivateKey.generate()
        public = private.public_key().public_bytes_raw()
        SigningKey.objects.create(
            id=hashlib.sha256(public).hexdigest()[:16],
            public=base64.b64encode(public).decode(),
            encrypted_private=vault.encrypt(private.private_bytes_raw()),
        )
    _current()


def sign(statement: str) -> Signature:
    key_id, private = _current()
    return Signature(key_id, base64.b64encode(private.sign(statement.encode())).decode())


def trusted_keys() -> dict[str, Ed25519PublicKey]:
    """Derived from the private halves: whoever can only write rows cannot add a trusted key."""
    keys = {}
    for key in SigningKey.objects.all():
        try:
            keys[key.id] = _private(key).public_key()
        except vault.WrongSecretKey:
            continue
    return keys


def is_valid(statement: str, signature: Signature, keys: dict[str, Ed25519PublicKey]) -> bool:
    try:
        keys[signature.key].verify(base64.b64decode(signature.value), statement.encode())
    except (KeyError, ValueError, InvalidSignature):
        return False
    return True


@cache
def _current() -> tuple[str, Ed25519PrivateKey]:
    key = SigningKey.objects.latest("created_at")
    return key.id, _private(key)


def _private(key: SigningKey) -> Ed25519PrivateKey:
    return Ed25519PrivateKey.from_private_bytes(vault.decrypt(key.encrypted_private))
