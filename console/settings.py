"""Django's settings. Whatever an installation can change is read through `console.environment`."""

import hmac
import warnings
from pathlib import Path
from typing import Any

from psycopg.conninfo import make_conninfo

from console import environment
from console.http import request_limits

_PACKAGE = Path(__file__).resolve().parent
# A wheel carries these folders inside the package; a checkout has them beside it.
_ASSETS = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent

DEBUG = False
SECRET_KEY, *SECRET_KEY_FALLBACKS = environment.secret_keys()
PUBLIC_URL = environment.public_url()
LINK_BASE = environment.link_base()
LEASE_SECONDS = environment.lease_seconds()
# Workers talk to Slack, but cards and accounts are the console's, which they may not import.
SLACK = {"message": "console.slack.messages.message_of", "click": "console.slack.clicks.handle"}
BROKER_URL = environment.broker_url()
HOME_FOLDER = environment.home().path
PROGRAMS_FOLDER = HOME_FOLDER / "programs"
WORKSPACES_FOLDER = environment.workspaces_folder()
# Where the embedded Postgres and a system's have their sockets, which no sandbox may see.
SOCKET_FOLDERS = (environment.home().sockets, Path("/run/postgresql"))
BUBBLEWRAP = environment.bubblewrap()

INSTALLED_APPS = [
    "console",
    "runs",
    "approvals",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django_htmx",
    "allauth",
    "allauth.account",
    "allauth.mfa",
    "allauth.socialaccount",
    "allauth.socialaccount.providers.openid_connect",
]
MIDDLEWARE = [
    "console.http.middleware.health",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "console.http.middleware.guard",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
ROOT_URLCONF = "console.urls"
APPEND_SLASH = False
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
USE_I18N = False
DATA_UPLOAD_MAX_MEMORY_SIZE = request_limits.LARGEST_BODY_BYTES
# The form of an MCP server has a field for each tool that the server offers.
DATA_UPLOAD_MAX_NUMBER_FIELDS = DATA_UPLOAD_MAX_NUMBER_FILES = 10_000
FILE_UPLOAD_HANDLERS = ["console.http.uploads.SpoolingHandler"]

# Names each database connection after a hash of the newest secret key, so that `rotate-key` can
# tell whether every process has that key.
APPLICATION_NAME = f"loopwarden key {hmac.digest(SECRET_KEY.encode(), b'name', 'sha256').hex()[:8]}"
_database = {
    "connect_timeout": "5",
    "keepalives_idle": "30",
    "tcp_user_timeout": "30000",
    **environment.database(),
    "application_name": APPLICATION_NAME,
}
DATABASE_CONNINFO = make_conninfo(**_database)
DATABASES: dict[str, dict[str, Any]] = {
    "default": {
        "ENGINE": "console.backend",
        "NAME": _database.pop("dbname"),
        "OPTIONS": {
            **_database,
            # Only the journal's commit binds parameters on the server, so only it is prepared.
            "prepare_threshold": 2,
            "pool": {"min_size": 1, "max_size": 10, "timeout": 10, "reconnect_timeout": 4},
        },
    }
}

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_ASSETS / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "builtins": ["console.templatetags.display"],
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "console.pages.shell.context",
            ],
        },
    }
]
STATIC_URL = "/static/"
STATICFILES_DIRS = [_ASSETS / "static"]
WHITENOISE_USE_FINDERS = True
# WhiteNoise's small files are read whole under ASGI, which is fine.
warnings.filterwarnings("ignore", "StreamingHttpResponse must consume synchronous iterators")

ALLOWED_HOSTS = environment.allowed_hosts()
CSRF_TRUSTED_ORIGINS = [PUBLIC_URL] if PUBLIC_URL else []
CSRF_FAILURE_VIEW = "console.http.errors.csrf_failed"
_IS_HTTPS = (PUBLIC_URL or "").startswith("https:")
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = _IS_HTTPS
SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https") if _IS_HTTPS else None
# Under the year that browsers' preload lists ask for, so that nobody is listed by accident.
SECURE_HSTS_SECONDS = 180 * 86_400 if _IS_HTTPS else 0
SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = _IS_HTTPS
SESSION_ENGINE = "console.accounts.sign_ins"
# Cookies ignore the port, so the usual names would collide with other apps on localhost.
SESSION_COOKIE_NAME = "loopwarden_signin"
CSRF_COOKIE_NAME = "loopwarden_csrf"

AUTH_USER_MODEL = "console.User"
AUTHENTICATION_BACKENDS = ["console.accounts.backend.Backend"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("MinimumLength", "CommonPassword", "NumericPassword")
]
LOGIN_URL = ACCOUNT_LOGOUT_REDIRECT_URL = "/login"
LOGIN_REDIRECT_URL = "/"
ACCOUNT_ADAPTER = "console.accounts.adapter.Adapter"
ACCOUNT_LOGIN_METHODS = {"username"}
ACCOUNT_SIGNUP_FIELDS = ["username*", "password1*"]
ACCOUNT_EMAIL_VERIFICATION = "none"
ACCOUNT_SESSION_REMEMBER = True
# The limits for each IP address are loose, because a whole office may share one.
ACCOUNT_RATE_LIMITS = {"login": "120/m/ip", "login_failed": "60/m/ip,5/5m/key"}
ALLAUTH_TRUSTED_PROXY_COUNT = int(_IS_HTTPS)
MFA_ADAPTER = "console.accounts.adapter.TotpAdapter"
MFA_TOTP_ISSUER = "Loopwarden"
MFA_TOTP_TOLERANCE = 1
SOCIALACCOUNT_ADAPTER = "console.accounts.oidc.Adapter"
# A link starts the sign-in, because the content security policy lets no form lead to another site.
SOCIALACCOUNT_LOGIN_ON_GET = True
# The cache is in the database, so that every web process counts the same failed sign-ins.
CACHES = {
    "default": {
        "BACKEND": "django.core.cache.backends.db.DatabaseCache",
        "LOCATION": "console_cache",
        "OPTIONS": {"MAX_ENTRIES": 100_000},
    }
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "plain": {
            "()": "runs.system.logs.Plain",
            "fmt": "%(asctime)s %(levelname)s %(name)s: %(message)s",
        },
        "json": {"()": "runs.system.logs.Json"},
    },
    "handlers": {
        "stderr": {
            "class": "logging.StreamHandler",
            "formatter": environment.choice("LOOPWARDEN_LOG_FORMAT", "plain", "json"),
        }
    },
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "runs": {
            "level": environment.choice("LOOPWARDEN_LOG_LEVEL", "warning", "info", "error").upper()
        },
        "django": {"handlers": [], "level": "ERROR"},
        "django.security.DisallowedHost": {"level": "CRITICAL"},
        "psycopg.pool": {"level": "ERROR"},
        "bs4": {"level": "ERROR"},
        # These libraries log addresses and answers, which may hold a secret. `client` is mcp's.
        "apprise": {"handlers": [], "level": "CRITICAL"},
        "mcp": {"level": "CRITICAL"},
        "client": {"level": "CRITICAL"},
        "pypdf": {"level": "CRITICAL"},
        "urllib3": {"level": "CRITICAL"},
        "httpx2": {"level": "WARNING"},
        "httpcore2": {"level": "WARNING"},
    },
}
