import warnings
from pathlib import Path
from typing import Any

from psycopg.conninfo import make_conninfo

from console import environment

_PACKAGE = Path(__file__).resolve().parent
# A wheel carries these folders inside the package; a checkout has them beside it.
_ASSETS = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent

DEBUG = False
SECRET_KEY, *SECRET_KEY_FALLBACKS = environment.secret_keys()
PUBLIC_URL = environment.public_url()
LINK_BASE = environment.link_base()
LEASE_SECONDS = environment.lease_seconds()
BROKER_URL = environment.broker_url()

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
]
MIDDLEWARE = [
    "console.middleware.health",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "console.middleware.guard",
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
DATA_UPLOAD_MAX_MEMORY_SIZE = 2 * 2**20

_database = {
    "application_name": "loopwarden",
    "connect_timeout": "5",
    "keepalives_idle": "30",
    "tcp_user_timeout": "30000",
    **environment.database(),
}
DATABASE_CONNINFO = make_conninfo(**_database)
# A frozen process must not hold a run's lock for long, and nobody waits on one for ever.
_TIMEOUTS = "-c idle_in_transaction_session_timeout=10s -c lock_timeout=15s"
DATABASES: dict[str, dict[str, Any]] = {
    "default": {
        "ENGINE": "console.backend",
        "NAME": _database.pop("dbname"),
        "OPTIONS": {
            **_database,
            "options": f"{_TIMEOUTS} {_database.get('options', '')}".strip(),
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
CSRF_FAILURE_VIEW = "console.errors.csrf_failed"
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = (PUBLIC_URL or "").startswith("https:")
# Cookies ignore the port, so the usual names would collide with other apps on localhost.
SESSION_COOKIE_NAME = "loopwarden_signin"
CSRF_COOKIE_NAME = "loopwarden_csrf"

AUTH_USER_MODEL = "console.User"
AUTHENTICATION_BACKENDS = ["allauth.account.auth_backends.AuthenticationBackend"]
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

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "django": {"handlers": [], "level": "ERROR"},
        "django.security.DisallowedHost": {"level": "CRITICAL"},
        "psycopg.pool": {"level": "ERROR"},
        # These log addresses and answers, which may hold a secret. `client` is mcp's.
        "apprise": {"handlers": [], "level": "CRITICAL"},
        "mcp": {"level": "CRITICAL"},
        "client": {"level": "CRITICAL"},
        "pypdf": {"level": "CRITICAL"},
        "urllib3": {"level": "CRITICAL"},
        "httpx2": {"level": "WARNING"},
        "httpcore2": {"level": "WARNING"},
    },
}
