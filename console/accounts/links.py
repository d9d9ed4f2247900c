"""One-time links that set a password. Using one, or signing in, ends all of a user's links."""

from django.contrib.auth.tokens import default_token_generator

from approvals.actors import Role
from console import environment
from console.accounts.users import user_add
from console.models import User

FIRST_ADMIN = "admin"


def link_for(user: User) -> str:
    token = default_token_generator.make_token(user)
    return f"{environment.link_base()}/welcome/{user.pk}/{token}"


def user_of(user_id: int, token: str) -> User | None:
    """Locks the user, so that a link cannot be used twice at once."""
    user = User.objects.select_for_update().filter(pk=user_id, is_active=True).first()
    return user if default_token_generator.check_token(user, token) else None


def first_admin_link() -> str | None:
    """None once any admin has a password."""
    admins = list(User.objects.filter(role=Role.ADMIN, is_active=True).order_by("pk"))
    if any(admin.has_usable_password() for admin in admins):
        return None
    name = FIRST_ADMIN
    while User.objects.filter(username__iexact=name).exists():
        name += "1"
    return link_for(admins[0] if admins else user_add(name, Role.ADMIN)[0])
