"""The schema of how people sign in: the definitions under `identity_providers` and `roles`."""

import re
from typing import Annotated, Literal

from pydantic import Field, field_validator

from approvals.actors import GROUP_NAME
from runs.config.fields import Strict, Text, check_address

PersonRole = Literal["admin", "operator", "manager"]


class IdentityProviderConfig(Strict):
    label: Annotated[Text, Field(max_length=60)] | None = None
    issuer: Text
    client_id: Text
    client_secret: Text
    # How the secret is sent. Some providers fix that for each client.
    client_auth: Literal["basic", "post"] = "basic"
    scopes: tuple[Text, ...] = ("openid", "profile", "email")
    groups_claim: Text = "groups"
    # For each of our roles and groups, the provider's groups that lead to it.
    roles: Annotated[dict[PersonRole, tuple[Text, ...]], Field(min_length=1)]
    groups: dict[Text, tuple[Text, ...]] = Field(default_factory=dict)
    enabled: bool = True

    @field_validator("groups")
    @classmethod
    def _are_usable(cls, groups: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
        if unusable := [name for name in groups if not re.fullmatch(GROUP_NAME, name)]:
            raise ValueError(f"cannot have `{unusable[0]}` here; use letters, digits and . @ + - _")
        return groups

    @field_validator("issuer")
    @classmethod
    def _is_an_address(cls, url: str) -> str:
        check_address(url)
        return url


class RoleConfig(Strict):
    require_totp: bool = False
