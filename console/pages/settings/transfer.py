"""The configuration as a file: exporting it, applying one, and making one from OpenAPI."""

from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from approvals.actors import Actor, Permission
from approvals.errors import Conflict, Invalid
from console.accounts.page_access import WRITE, page, posted
from console.configuration import advice, openapi_import, yaml_file
from console.configuration.openapi_import import security
from console.demo import importing
from console.http import request_limits
from console.pages.common import differences
from runs.config import catalog, changes, versions
from runs.core.values import jsontext
from runs.limits import pools


@page(Permission.CONFIGURE)
def transfer(request: HttpRequest, actor: Actor) -> HttpResponse:
    """Show the page for import and export."""
    return render(request, "settings/transfer.html", {"place": "transfer"})


@page(Permission.CONFIGURE)
def config_export(request: HttpRequest, actor: Actor) -> HttpResponse:
    text = yaml_file.dump(changes.config_export())
    headers = {"Content-Disposition": 'attachment; filename="loopwarden.yaml"'}
    return HttpResponse(text, content_type="application/yaml; charset=utf-8", headers=headers)


@page(Permission.CONFIGURE, WRITE)
def config_apply(request: HttpRequest, actor: Actor) -> HttpResponse:
    """Show the changes that a posted configuration would make, or apply them.

    They are applied only if `apply` holds their digest, so only if they are exactly those shown.
    """
    if request.FILES and request.POST.get("yaml", "").strip():
        raise Invalid(
            "invalid", "Give a file or text, not both. Clear the box, or reload the page."
        )
    if upload := request.FILES.get("file"):
        file = yaml_file.ConfigFile(upload.name or "The file", upload.read())
    else:
        file = yaml_file.ConfigFile(
            "The text", posted(request, "yaml", request_limits.LARGEST_BODY_BYTES).encode()
        )
    document, notes = importing.localized(file.document)
    notes += pools.recounts(catalog.current(), document.pools)
    with file.locating_problems(), transaction.atomic():
        planned = changes.config_apply(actor, document, dry_run=True)
        digest = jsontext.digest(jsontext.dumps([[*map(vars, planned.changes)], planned.secrets]))
        if is_applied := "apply" in request.POST:
            if posted(request, "apply") != digest:
                raise Conflict(
                    "edited_meanwhile", "The changes are no longer those shown. Look at them again."
                )
            changes.config_apply(actor, document)
    context = {
        "changes": [
            (versions.called(c.section, c.name), differences.between(c.before, c.after))
            for c in planned.changes
        ],
        "secrets": planned.secrets,
        "warnings": [*file.warnings, *notes, *advice.on(document)],
        "digest": digest,
        "is_applied": is_applied,
    }
    return render(request, "settings/_planned.html", context)


@page(Permission.CONFIGURE, WRITE)
def openapi_read(request: HttpRequest, actor: Actor) -> HttpResponse:
    """List an OpenAPI document's operations, and make the ticked ones into YAML for tools.

    The YAML is only put in the page's text box. A posted credential is stored as a secret at once.
    """
    if not (upload := request.FILES.get("file")):
        raise Invalid("missing_file", "Choose an OpenAPI document.")
    document = openapi_import.read(upload.name or "The file", upload.read())
    offered, chosen = list(openapi_import.operations(document)), request.POST.getlist("operation")
    # The text box may be overwritten only while it holds what this view put there. `made` is the
    # digest of that text.
    in_box, made = request.POST.get("yaml", ""), posted(request, "made")
    context: dict[str, object] = {
        "operations": sorted(offered, key=lambda operation: operation.name not in chosen),
        "chosen": chosen,
        "made": made,
        "is_none_ticked": "making" in request.POST and not chosen,
    }
    if wanted := [operation for operation in offered if operation.name in chosen]:
        base_url, credential = posted(request, "base_url") or None, posted(request, "credential")
        secret = posted(request, "secret") or (security.USUAL_SECRET if credential else "")
        if in_box.strip() and _digest(in_box) != made:
            raise Invalid("invalid", "The tools go into the box above, so clear that first.")
        text, skipped = openapi_import.configuration(wanted, base_url, secret, "")
        context |= {"yaml": text, "made": _digest(text) if text else made}
        if text and credential:
            try:
                changes.secret_set(actor, secret, credential, may_replace=False)
            except Conflict as taken:
                fix = "Choose another name, or leave its value empty to use that one."
                raise Invalid("invalid", f"{taken.message} {fix}") from None
        context["skipped"] = [line.replace("with --base-url", "under Address") for line in skipped]
    return render(request, "settings/_operations.html", context)


def _digest(text: str) -> str:
    """Return the digest of a text box's content, ignoring line ends, which browsers rewrite."""
    return jsontext.digest("\n".join(text.strip().splitlines()))
