from typing import Any

from django.core.management.base import CommandParser

from console import configfile, openapi_import
from console.environment import SetupError
from console.management.base import LoopwardenCommand, read_file
from runs.config.problems import suggestion
from runs.config.rule import matches


class Command(LoopwardenCommand):
    needs_database = False

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", metavar="FILE", help="JSON or YAML, or - for standard input.")
        parser.add_argument(
            "names", metavar="OPERATION", nargs="*", help="Names or globs. Without any, lists them."
        )
        parser.add_argument("--base-url", help="Instead of the document's first server.")
        parser.add_argument("--prefix", default="", help="Put before each tool's name.")
        parser.add_argument("--secret", default="api", help="The credential's name. Default: api.")

    def run(self, **options: Any) -> None:
        document = configfile.YamlFile(options["file"], read_file(options["file"])).data()
        offered = list(openapi_import.operations(document))
        for pattern in options["names"]:
            if not any(matches(operation.name, [pattern]) for operation in offered):
                hint = suggestion(pattern, [operation.name for operation in offered], "operations")
                raise SetupError(f"There is no operation `{pattern}`; {hint}.")
        if not options["names"]:
            for operation in offered:
                self.stdout.write(
                    f"{operation.name:<40} {operation.method.upper()} {operation.path}"
                )
            return

        tools: dict[str, Any] = {}
        notes = ["Review before applying. GET became `read`, which runs without asking anyone."]
        for operation in (each for each in offered if matches(each.name, options["names"])):
            name = options["prefix"] + operation.name
            try:
                if name in tools:
                    raise openapi_import.CannotImport("has the same name as another")
                tools[name] = operation.as_tool(options["base_url"], options["secret"])
                notes += [f"{name}: {note}" for note in operation.notes]
            except openapi_import.CannotImport as error:
                self.stderr.write(f"Skipped {operation.name}: it {error}.")
        if not tools:
            raise SetupError("No operation could be imported.")
        self.stdout.write("".join(f"# {' '.join(note.split())}\n" for note in notes))
        self.stdout.write(configfile.dump({"tools": tools}))
