"""The forms of identity providers and roles."""

from console.pages.settings.forms import Form, Group
from console.pages.settings.inputs import (
    ENABLED,
    Choice,
    Column,
    Credential,
    Input,
    Rows,
    Tick,
    Words,
    words,
)
from runs.config.catalog import Catalog


def identity_provider(config: Catalog, kind: str) -> Form:
    first = [
        Input("label", "Button", "Sign in with …", "Okta"),
        Input("issuer", "Issuer", placeholder="https://acme.okta.example", is_required=True),
        Input("client_id", "Client id", is_required=True),
        Credential("client_secret", "Client secret", is_required=True),
        ENABLED,
    ]
    roles = [
        Words(f"roles.{role}", f"{role.capitalize()}s") for role in ("admin", "operator", "manager")
    ]
    groups = Rows(
        "groups",
        "Groups",
        "For rules and agents.",
        columns=(
            Column("ours", "Group here", "finance"),
            Column("theirs", "The provider's groups", size="long"),
        ),
        noun="group",
        to_rows=lambda mapping: [{"ours": k, "theirs": ", ".join(v)} for k, v in mapping.items()],
        from_rows=lambda rows, _: {row["ours"]: words(row["theirs"]) for row in rows},
    )
    note = "List the provider's groups for each role. Someone in none of them cannot sign in."
    claims = [
        Input("groups_claim", "Claim with the groups", placeholder="groups"),
        Words("scopes", "Scopes", placeholder="openid, profile, email"),
        Choice(
            "client_auth", "Send the secret", options=[("", "In a header"), ("post", "In the body")]
        ),
    ]
    return Form(
        [
            Group("", first),
            Group("Roles", [*roles, groups], note=note),
            Group("Claims and scopes", claims, True),
        ]
    )


def role(config: Catalog, kind: str) -> Form:
    return Form([Group("", [Tick("require_totp", "Require an authenticator app with a password")])])
