"""Which secret key goes with a backup, and whether it opens the data."""

from approvals import vault
from approvals.models import SigningKey
from console import environment
from runs.models import Secret


def given() -> list[str]:
    return [key for key in environment.given_keys() if key != environment.NO_KEY]


def in_the_home() -> str | None:
    path = environment.home().path / "secret-key"
    try:
        return path.read_text().strip()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise environment.SetupError(f"{path} cannot be read: {error.strerror}.") from None


def open_the_data(keys: list[str]) -> bool:
    """They are used from here on. It reads only columns that every version has."""
    if not keys:
        return False
    vault.use(keys)
    newest = SigningKey.objects.order_by("-created_at").values_list("encrypted_private")[:1]
    try:
        for (encrypted,) in (*newest, *Secret.objects.values_list("encrypted")):
            vault.decrypt(encrypted)
    except vault.WrongSecretKey:
        return False
    return True
