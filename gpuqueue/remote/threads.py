"""Background threads that never keep their process alive."""

import threading
from collections.abc import Callable
from typing import TypeVarTuple

Arguments = TypeVarTuple("Arguments")


def start_thread(function: Callable[[*Arguments], object], *arguments: *Arguments) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
