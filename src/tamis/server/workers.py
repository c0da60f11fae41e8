"""Processes that do all the mining, so that neither its time nor a crash reaches the server."""

import asyncio
import logging
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pkgutil import resolve_name
from typing import Any

from tamis.core.errors import TamisError
from tamis.wire.messages import Refusal

log = logging.getLogger("tamis.server")
_MOST_SECONDS = 600
_MOST_WAITING = 256


class Worker:
    """An object in a process of its own, which takes one call at a time.

    The process starts at the first call, and again after it has died. `factory` is a name, so
    that the server itself never loads a miner.
    """

    def __init__(self, factory: str, *arguments: Any, niceness: int = 0) -> None:
        self._start_with = factory, arguments, niceness
        self._thread = ThreadPoolExecutor(1, "worker")
        self._process: Any = None
        self._closed = False
        self.waiting = 0

    async def call(self, method: str, *arguments: Any) -> Any:
        """Return what a method returns. Whatever goes wrong in it is the request's refusal."""
        if self.waiting >= _MOST_WAITING:
            raise Refusal(429, "the server is busy; try again later")
        self.waiting += 1
        try:
            return await asyncio.wrap_future(self._thread.submit(self._call, method, arguments))
        finally:
            self.waiting -= 1

    def tell(self, method: str, *arguments: Any) -> None:
        """Call a method, and do not wait for it."""
        self._thread.submit(self._call, method, arguments)

    def start(self) -> None:
        """Start the process ahead of the first call."""
        self._thread.submit(self._ensure)

    def close(self) -> None:
        """End the process."""
        self._closed = True
        if self._process:
            self._process.kill()
        self._thread.shutdown(cancel_futures=True)

    def _ensure(self) -> None:
        if not self._closed and (self._process is None or not self._process.is_alive()):
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, *self._start_with), daemon=True)
            process.start()
            self._process = process
            theirs.close()

    def _call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        self._ensure()
        try:
            self._pipe.send((method, arguments))
            if not self._pipe.poll(_MOST_SECONDS):
                raise TimeoutError
            answer = self._pipe.recv()
        except (EOFError, OSError) as error:
            self._process.kill()
            self._process.join()
            fate = "took too long" if isinstance(error, TimeoutError) else "ended its process"
            raise Refusal(422, f"the work {fate}, and nothing of it is kept") from error
        if isinstance(answer, Refusal):
            raise answer
        return answer


def _serve(pipe: Connection, factory: str, arguments: tuple[Any, ...], niceness: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(niceness)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    target = resolve_name(factory)(*arguments)
    try:
        while True:
            method, given = pipe.recv()
            pipe.send(_answer(getattr(target, method), given))
    except (EOFError, OSError):
        return


def _answer(method: Any, arguments: tuple[Any, ...]) -> Any:
    try:
        return method(*arguments)
    except Refusal as refusal:
        return refusal
    except TamisError as error:
        return Refusal(422, str(error))
    except Exception as error:
        log.exception("%s failed", method.__name__)
        return Refusal(422, f"it cannot be used: {type(error).__name__}")


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)
