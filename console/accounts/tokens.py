"""API tokens. Only their SHA-256 is stored."""

import secrets

from console.models import Token, User
from runs.core.jsontext import digest


def token_create(user: User) -> str:
    token = f"lw_{secrets.token_urlsafe(32)}"
    Token.objects.create(user=user, digest=digest(token))
    return token


def user_of(authorization: str) -> User | None:
    """`authorization` is the value of that header."""
    scheme, _, token = authorization.strip().partition(" ")
    if scheme.lower() != "bearer" or not token.isascii():
        return None
    return User.objects.filter(tokens__digest=digest(token.strip()), is_active=True).first()
