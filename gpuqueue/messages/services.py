"""Sends a message through Apprise. Only the process of `sender.py` may import this."""

import os
import ssl

from apprise import Apprise, AppriseAsset, NotifyBase, NotifyFormat, NotifyType, OverflowMode
from apprise.manager_plugins import NotificationManager
from apprise.plugins.email import NotifyEmail

from gpuqueue.messages import exchanges
from gpuqueue.messages.text import inert
from gpuqueue.messages.values import Delivery, Message

SERVICES_URL = "https://appriseit.com/services/"
SERVICES = NotificationManager()
SERVICES.load_modules()  # now, while the process may still read them


def problem_with(address: str) -> str | None:
    """Return why Apprise cannot use the address and, in a second line, what to do. Return None if it can."""
    scheme = address.partition("://")[0].lower()
    if scheme not in SERVICES:
        return f"Apprise knows no service whose addresses start like that.\nSee {SERVICES_URL} for their forms."
    service = SERVICES[scheme]
    name, manual = service.service_name, service.setup_url or SERVICES_URL
    if not service.enabled:
        return f"Apprise lacks something on this machine that it needs for {name}.\nSee {manual} for what to install."
    if _open(address) is None:
        return f"a part of that address for {name} is missing or wrong.\nSee {manual} for its form."
    return None


def send(address: str, message: Message) -> Delivery:
    """Send the message once, and return how that went."""
    if system_certificates := ssl.get_default_verify_paths().cafile:  # requests' own list lacks a lab's authority
        os.environ.setdefault("REQUESTS_CA_BUNDLE", system_certificates)
    service = _open(address)
    if service is None:
        return Delivery((problem_with(address) or "").replace(".\nSee", "; see").rstrip("."))
    if service.overflow_mode == OverflowMode.UPSTREAM:  # or the service would refuse a long message
        service.overflow_mode = OverflowMode.TRUNCATE
    title, body = inert(message.title), "\n".join(map(inert, message.lines))
    if not body:  # Apprise needs one; a chat would show the title twice, but a mail needs its subject
        title, body = title if isinstance(service, NotifyEmail) else "", title
    with exchanges.watch() as outcomes:
        # `Apprise.notify` would obey the address's `retry` and `optional`, and so repeat a message or hide a failure.
        delivered = service.notify(
            title=title, body=body, notify_type=NotifyType(message.kind), body_format=NotifyFormat.TEXT
        )
    if delivered:
        return Delivery()
    errors = [outcome.error for outcome in outcomes if outcome.error]
    if not errors:
        return Delivery(f"Apprise could not send it to {service.service_name}; try the address with `apprise -vv`")
    return Delivery(errors[-1], may_repeat=all(outcome.may_repeat for outcome in outcomes))


def _open(address: str) -> NotifyBase | None:
    # A redirect loses the message, and the page that it leads to would count as a success.
    asset = AppriseAsset(app_id="gpuqueue", app_desc="gpuqueue", http_redirects=False)
    return Apprise.instantiate(address, asset=asset)
