"""The `loopwarden` command, which is also `manage.py`."""

import atexit
import gc
import io
import os
import sys
from difflib import get_close_matches

import django
from django.core.management import execute_from_command_line, get_commands

from console.environment import NO_KEY, SetupError, given_keys

COMMANDS = {
    "up": "Start everything: Postgres, the web console and workers.",
    "web": "Start the web console alone.",
    "worker": "Start a worker alone.",
    "apply": "Apply a YAML configuration file.",
    "backtest": "Try an agent's draft on past runs. Exits with 1 unless it is clean.",
    "export-config": "Print the configuration as YAML.",
    "import-openapi": "Print tool configuration for operations of an OpenAPI 3 document.",
    "adduser": "Add a user, and print a one-time link to set their password.",
    "recover": "Let a locked-out admin in again.",
    "token": "Print a new API token for a user.",
    "secret": "Store the value on standard input as a secret.",
    "verify": "Check every journal and signature, or an exported file.",
    "backup": "Write the whole installation to one file. It may be running.",
    "restore": "Bring a backup into an empty home, with effects and triggers halted.",
    "rotate-key": "Make a new signing key, and encrypt everything under the newest secret key.",
}


def main() -> None:
    """Run the command named in `sys.argv`. A `SetupError` is printed without a traceback."""
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in ("-h", "--help", "help") and not arguments:
        listed = "\n".join(f"  {name:<16}{purpose}" for name, purpose in COMMANDS.items())
        print(f"Usage: loopwarden COMMAND [--help]\n\n{listed}")
        return
    os.environ["DJANGO_SETTINGS_MODULE"] = "console.settings"
    if name == "verify" and any(each.startswith("--key") for each in arguments):
        # An auditor's machine has no home, and loading the settings must not create one.
        os.environ["LOOPWARDEN_SECRET_KEY"] = NO_KEY
    if name in ("backup", "restore") and not given_keys():
        # These commands find the key themselves, and must not generate one in an empty home.
        os.environ["LOOPWARDEN_SECRET_KEY"] = NO_KEY
    os.umask(0o022)
    # Python would otherwise spend a tenth of a second on its modules' garbage as it ends.
    atexit.register(gc.freeze)
    # The imports make no garbage worth looking for, and would set off hundreds of searches.
    gc.set_threshold(20_000, 20, 20)
    gc.disable()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        django.setup()
        gc.freeze()
        gc.enable()
        module = name.replace("-", "_")
        if name != "help" and module not in get_commands():
            close = get_close_matches(name, COMMANDS, n=1)
            hint = f"Did you mean `{close[0]}`?" if close else "`loopwarden --help` lists them."
            raise SetupError(f"There is no command `{name}`. {hint}")
        execute_from_command_line(["loopwarden", module, *arguments])
    except SetupError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
