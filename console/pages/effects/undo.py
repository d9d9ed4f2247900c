"""The table of the calls that would undo some effects, and its approval."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django_htmx.http import HttpResponseClientRedirect

from approvals.actors import Actor, Permission
from approvals.errors import Invalid
from console.accounts.page_access import WRITE, page, posted
from console.pages.effects import choosing
from runs.actions import afterwards
from runs.core.values import jsontext
from runs.effects import listing


@page(Permission.DECIDE)
def undo_page(request: HttpRequest, actor: Actor) -> HttpResponse:
    """Show the plan for the effects in `ids`, or else for those that the list's filters select."""
    if given := request.GET.get("ids"):
        ids = given.split(",")
    else:
        ids = choosing.all_that_match(actor, request.GET)
    plan = afterwards.undo_plan(actor, ids) if ids else None
    rows = plan.rows if plan else []
    chosen = listing.effects_for(actor).filter(id__in=[row.effect.id for row in rows])
    reasons = set(chosen.values_list("review__reason", flat=True))
    context = {
        "plan": plan,
        "rows": [(row, jsontext.parse(row.step.arguments)) for row in rows if row.step],
        "totals": listing.totals(chosen) if rows else [],
        "marked_right": chosen.filter(review__verdict="right").count(),
        "reason": (reasons.pop() or "") if len(reasons) == 1 else "",
        "back": "" if given else request.GET.urlencode(),
    }
    return render(request, "effects/undo.html", context)


@page(Permission.DECIDE, WRITE)
def effects_undo(request: HttpRequest, actor: Actor) -> HttpResponse:
    ids = posted(request, "ids", 40 * listing.MOST_AT_ONCE).split()
    if not (digest := posted(request, "digest")):
        raise Invalid("invalid", "The form lacks the digest of what was shown. Reload the page.")
    runs = afterwards.effects_undo(actor, ids, posted(request, "reason"), digest=digest)
    if len(runs) == 1:
        return HttpResponseClientRedirect(reverse("run", args=[runs[0].id]))
    return HttpResponseClientRedirect(f"{reverse('effects')}?undoing={runs[0].id}")
