import time

from allauth.mfa.totp.internal.auth import format_hotp_value, hotp_value


def code(secret, later=0):
    """A code is taken only once, so a second sign-in needs a `later` one."""
    return format_hotp_value(hotp_value(secret, int(time.time()) // 30 + later))
