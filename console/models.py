from functools import cached_property

from django.contrib.auth.models import AbstractUser
from django.db import models
from django.db.models.functions import Lower, Now

from approvals.actors import Actor, Role


class User(AbstractUser):
    """Journals name people by `username`, so a user is disabled but never renamed or deleted."""

    role = models.TextField(choices=[(role.value, role.value) for role in Role])

    class Meta:
        constraints = (models.UniqueConstraint(Lower("username"), name="one_user_per_name"),)

    @cached_property
    def actor(self) -> Actor:
        groups = frozenset(self.groups.values_list("name", flat=True))
        return Actor(self.username, Role(self.role), groups)


class Token(models.Model):
    user = models.ForeignKey(User, models.CASCADE, related_name="tokens")
    digest = models.TextField(unique=True)
    created_at = models.DateTimeField(db_default=Now())

    def __str__(self) -> str:
        return f"A token of {self.user}"
