"""A stand-in for Stripe's PaymentIntents API, written from its reference and strict about it.

The payment method decides what happens: see `METHODS`.
"""

import hmac
import json
import re
import time
from collections import deque
from dataclasses import replace
from urllib.parse import parse_qsl, urlsplit

from tests.support.provider import Hang, Reply, Server

API_KEY = "sk_test_standin0123456789"
WEBHOOK_SECRET = "whsec_standin0123456789"
ENVIRONMENT = {"STRIPE_API_KEY": API_KEY, "STRIPE_WEBHOOK_SECRET": WEBHOOK_SECRET}
METHODS = {
    "pm_card_visa": "succeeded",
    "pm_card_chargeDeclined": "requires_payment_method",
    "pm_bank_debit": "processing",
    "pm_needs_action": "requires_action",
}
ACTION = {
    "action_type": "stripe.payment.1",
    "reference": "INV-1042",
    "amount": "800.00",
    "currency": "USD",
    "customer": "cus_1",
    "payment_method": "pm_card_visa",
}

_DECLINE = {
    "type": "card_error",
    "code": "card_declined",
    "decline_code": "insufficient_funds",
    "message": "Your card has insufficient funds.",
}
_CREATE = re.compile(
    r"amount|currency|customer|payment_method|confirm|off_session|description"
    r"|automatic_payment_methods\[(enabled|allow_redirects)\]|metadata\[[^\[\]]{1,40}\]"
)
_EVENTS = {"requires_payment_method": "payment_failed"}


def error(status, kind="invalid_request_error", **members):
    return Reply(status, {"error": {"type": kind, **members}}, {"Request-Id": "req_1"})


class StripeStandIn(Server):
    def __init__(self):
        self.requests = []
        """Every POST."""
        self.lookups = []
        self.intents = []
        self._answers = {}
        self._script = deque()
        super().__init__()

    @property
    def options(self):
        """For the adapter, with `ENVIRONMENT` set."""
        return {"api_base": self.origin, "webhook_secret_env": "STRIPE_WEBHOOK_SECRET"}

    def script(self, *behaviours):
        """What the next POSTs get in place of their answers. `accept` says whether each acts."""
        self._script.extend(behaviours)

    def add_intent(self, **members):
        name = f"pi_{len(self.intents) + 1}"
        intent = {
            "id": name,
            "object": "payment_intent",
            "amount": 100,
            "currency": "usd",
            "customer": "cus_1",
            "client_secret": f"{name}_secret_standin",
            "created": int(time.time()),
            "metadata": {},
            **members,
        }
        self.intents.append(intent)
        return self.settle(intent, intent.get("status", "succeeded"))

    def settle(self, intent, status):
        intent["status"] = status
        intent["latest_charge"] = intent["id"].replace("pi", "ch")
        intent["last_payment_error"] = _DECLINE if status == "requires_payment_method" else None
        return intent

    def webhook(self, intent, *, age=0, secret=WEBHOOK_SECRET, **members):
        """The headers and body with which Stripe would report the intent's present state."""
        kind = f"payment_intent.{_EVENTS.get(intent['status'], intent['status'])}"
        event = {"id": "evt_1", "object": "event", "type": kind, "data": {"object": intent}}
        body, now = json.dumps(event | members, indent=2).encode(), int(time.time()) - age
        mac = hmac.new(secret.encode(), b"%d.%s" % (now, body), "sha256").hexdigest()
        return {"Stripe-Signature": f"t={now},v1={mac}"}, body

    def handle(self, request):
        url = urlsplit(request.path)
        (self.lookups if request.method == "GET" else self.requests).append(request)
        key = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if key != API_KEY:
            return error(401, message=f"Invalid API Key provided: {key[:8]}***{key[-4:]}")
        if url.path != "/v1/payment_intents":
            return error(404, message="Unrecognized request URL.")
        if request.method == "GET":
            return self._list(dict(parse_qsl(url.query)))
        if not self._script:
            return self._once(request)
        behaviour = self._script.popleft()
        answer = self._once(request) if behaviour.accept else None
        return replace(behaviour, then=answer) if isinstance(behaviour, Hang) else behaviour

    def _once(self, request):
        if request.key not in self._answers:
            self._answers[request.key] = request.body, self._create(request)
        body, answer = self._answers[request.key]
        return answer if body == request.body else error(400, "idempotency_error")

    def _create(self, request):
        if request.headers["Content-Type"] != "application/x-www-form-urlencoded":
            return error(400, message="Invalid request: the body must be a form.")
        form = dict(parse_qsl(request.body.decode(), strict_parsing=True))
        if unknown := [name for name in form if not _CREATE.fullmatch(name)]:
            return error(400, code="parameter_unknown", param=unknown[0])
        if not re.fullmatch(r"[1-9][0-9]{0,7}", form.get("amount", "")):
            return error(400, code="parameter_invalid_integer", param="amount")
        if not re.fullmatch(r"[a-z]{3}", form.get("currency", "")):
            return error(400, code="parameter_missing", param="currency")
        if form.get("confirm") != "true":
            return error(400, message="off_session can only be used with confirm=true.")
        if form.get("payment_method") not in METHODS:
            return error(400, code="resource_missing", message="No such PaymentMethod.")
        intent = self.add_intent(
            amount=int(form["amount"]),
            currency=form["currency"],
            customer=form.get("customer"),
            description=form.get("description"),
            metadata={n[9:-1]: v for n, v in form.items() if n.startswith("metadata[")},
            status=METHODS[form["payment_method"]],
        )
        if intent["last_payment_error"]:
            return Reply(402, {"error": {**_DECLINE, "payment_intent": dict(intent)}})
        return Reply(200, dict(intent), {"Request-Id": "req_1"})

    def _list(self, query):
        limit = int(query.pop("limit", 10))
        found = self.intents[::-1]
        if after := query.pop("starting_after", None):
            found = found[[intent["id"] for intent in found].index(after) + 1 :]
        if customer := query.pop("customer", None):
            found = [intent for intent in found if intent["customer"] == customer]
        since = int(query.pop("created[gte]", 0))
        found = [intent for intent in found if intent["created"] >= since]
        if query or not 1 <= limit <= 100:
            return error(400, code="parameter_unknown")
        page = {"object": "list", "url": "/v1/payment_intents", "data": found[:limit]}
        return Reply(200, {**page, "has_more": len(found) > limit})
