"""The console's own tables: users and their API tokens."""

from functools import cached_property

from django.contrib.auth.models import AbstractUser
from django.db import models
from django.db.models.functions import Lower, Now
from django.utils.crypto import salted_hmac

from approvals.actors import Actor, Role


class User(AbstractUser):
    """A person's or a program's account.

    Journals name people by `username`, so a user is disabled but never renamed or deleted.
    """

    role = models.TextField(choices=[(role.value, role.value) for role in Role])
    # Raising this number ends all of the user's sign-ins and password links, for good.
    sign_in_epoch = models.IntegerField(default=0)
    # Counts the user's password links, so that only the newest works.
    links_made = models.IntegerField(default=0)
    # The user's identity provider, if any: its name, and its issuer when they last signed in.
    provider = models.TextField(default="")
    issuer = models.TextField(default="")

    class Meta:
        constraints = (models.UniqueConstraint(Lower("username"), name="one_user_per_name"),)

    @cached_property
    def actor(self) -> Actor:
        groups = frozenset(group.name for group in self.groups.all())
        return Actor(self.username, Role(self.role), groups)

    @property
    def is_cut_off(self) -> bool:
        """Whether the user's identity provider is deleted or off, so nothing vouches for them."""
        if not self.provider:
            return False
        from runs.config import catalog  # Slow to import, and most commands never need it.

        provider = catalog.current().document.identity_providers.get(self.provider)
        return not (provider and provider.enabled)

    @property
    def is_in_good_standing(self) -> bool:
        """Whether the user's votes count. A provider that shuts them out clears `last_login`."""
        return self.is_active and not self.is_cut_off and bool(self.last_login or not self.provider)

    def _get_session_auth_hash(self, secret: str | None = None) -> str:
        text = f"{self.password} {self.sign_in_epoch}"
        return salted_hmac("loopwarden.sign-in", text, secret, algorithm="sha256").hexdigest()


class SlackAccount(models.Model):
    """The Slack account that a user has linked, or the code with which they are about to."""

    user = models.OneToOneField(User, models.CASCADE, primary_key=True, related_name="+")
    # The ids of the Slack workspace and of the member, and the member's name there.
    member = models.TextField(null=True, unique=True)  # noqa: DJ001
    name = models.TextField(default="")
    # The user's `sign_in_epoch` when they asked for the code. Whatever ends sign-ins ends this too.
    epoch = models.IntegerField()
    code_digest = models.TextField(default="")
    asked_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"the Slack account of {self.user}"


class Token(models.Model):
    """An API token. Only the SHA-256 of its text is stored."""

    user = models.ForeignKey(User, models.CASCADE, related_name="tokens")
    name = models.TextField()
    digest = models.TextField(unique=True)
    # The token's last characters, by which a person can tell it from their other tokens.
    ending = models.TextField()
    created_at = models.DateTimeField(db_default=Now())
    last_used_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ("id",)

    def __str__(self) -> str:
        return f"the token {self.name} of {self.user}"
