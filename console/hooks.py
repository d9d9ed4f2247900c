from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from approvals.errors import Forbidden, Refusal
from console import errors, limits
from console.pages.access import public
from runs.triggers import webhooks


@public
@csrf_exempt
@require_POST
def hook(request: HttpRequest, name: str) -> HttpResponse:
    """Its sender proves itself with the trigger's secret."""
    try:
        limits.count_request(f"hook {name} {request.META.get('REMOTE_ADDR')}")
        headers = {key.lower(): value for key, value in request.headers.items()}
        delivery = webhooks.receive(name, headers, request.body)
    except Forbidden as refusal:
        return errors.respond(request, 401, refusal.code, refusal.message)
    except Refusal as refusal:
        return errors.refuse(request, refusal)
    if delivery.outcome == "failed":
        return errors.respond(request, 422, "not_delivered", delivery.why)
    return JsonResponse({"outcome": delivery.outcome, "run": delivery.run_id})
