"""The rules in force, and trying a new one against past calls. Nothing here changes anything."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from pydantic import ValidationError

from approvals.actors import Actor, Permission
from console import configfile
from console.accounts import staffing
from console.pages.access import page
from runs import trials
from runs.config import catalog
from runs.config.document import as_data
from runs.config.problems import InvalidDocument, explain
from runs.config.rule import RuleConfig


@page(Permission.CONFIGURE)
def rule_list(request: HttpRequest, actor: Actor) -> HttpResponse:
    rules, now = catalog.current().document.rules, timezone.now()
    context: dict[str, Any] = {
        "rules": [(name, r, r.enabled and not r.has_lapsed(now)) for name, r in rules.items()],
        "shortages": list(staffing.shortages(rules)),
        "typed": request.GET,
    }
    if "then" in request.GET:
        try:
            rule = _rule(request)
            context["trial"] = trial = trials.rule_try(actor, rule)
            context["verdicts"] = trial.verdicts.most_common()
            context["yaml"] = configfile.dump({"rules": {"NAME": as_data(rule)}})
        except InvalidDocument as error:
            context["problem"] = error.message
    return render(request, "rules/page.html", context)


def _rule(request: HttpRequest) -> RuleConfig:
    typed: dict[str, Any] = {key: request.GET.get(key, "").strip() for key in ("when", "then")}
    typed |= {
        key: request.GET.get(key, "").replace(",", " ").split() for key in ("tools", "agents")
    }
    try:
        return RuleConfig.model_validate({key: value for key, value in typed.items() if value})
    except ValidationError as error:
        raise InvalidDocument(explain(error, RuleConfig)) from None
