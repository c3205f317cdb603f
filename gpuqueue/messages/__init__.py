"""Sends a message to a user's address: a webhook, or any of the services that Apprise knows.

An address is a secret, so no error or log names a part of it. Importing this package loads neither Apprise nor HTTP.
"""

from gpuqueue.messages.addresses import check_address
from gpuqueue.messages.process import send
from gpuqueue.messages.values import Delivery, Message

__all__ = ["Delivery", "Message", "check_address", "send"]
