"""One long-lived HTTP client. It adapts the number in flight, and times out on silence."""

import asyncio
import json
import os
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from pts.errors import PtsError, first_line
from pts.runners.settings import ServerSettings

_LONGEST_PAUSE = 8.0


class ServerError(PtsError):
    def __init__(self, message: str, status: int | None = None, pause: float | None = None) -> None:
        super().__init__(message)
        self.status, self.pause = status, pause

    @property
    def may_pass(self) -> bool:
        return self.status is None or self.status in (408, 409, 429) or self.status >= 500

    @property
    def is_overload(self) -> bool:
        """llama.cpp's slots may share one context, which requests that fit alone then overfill."""
        return self.status in (429, 503) or (
            self.status == 500 and "context size" in str(self).lower()
        )

    def seconds_before(self, attempt: int) -> float:
        return min(0.5 * 2**attempt, _LONGEST_PAUSE) if self.pause is None else min(self.pause, 60)


class Places:
    """Lets requests through in turn. It halves their number on overload, and slowly raises it."""

    def __init__(self) -> None:
        self.in_flight, self._most, self._limit = 0, 1, float("inf")
        self._waiting = deque[asyncio.Future[None]]()

    def allow(self, most: int) -> None:
        self._most = most

    def shrink(self, crowd: int) -> None:
        self._limit = min(self._limit, max(1, crowd // 2))

    @asynccontextmanager
    async def taken(self, *, is_again: bool) -> AsyncIterator[int]:
        """Yield how many are in flight, itself included, and one more if another may join."""
        turn = asyncio.get_running_loop().create_future()
        (self._waiting.appendleft if is_again else self._waiting.append)(turn)
        self._let_through()
        try:
            await turn
            yield self.in_flight + (self.in_flight < int(min(self._most, self._limit)))
            self._limit += 0.5 / self._limit
        finally:
            self.in_flight -= turn.done() and not turn.cancelled()
            self._let_through()

    def _let_through(self) -> None:
        while self._waiting and self.in_flight < int(min(self._most, self._limit)):
            if not (turn := self._waiting.popleft()).cancelled():
                self.in_flight += 1
                turn.set_result(None)


@dataclass(eq=False)
class _Listener:
    timeout: asyncio.Timeout
    heard_at: float
    has_begun: bool = False


class Connection:
    def __init__(self, settings: ServerSettings) -> None:
        self._variable = settings.key_variable
        self._key, self._seconds = (
            os.environ.get(self._variable, "").strip(),
            settings.request_timeout,
        )
        if not (self._key.isascii() and self._key.isprintable()):
            raise PtsError(f"{self._variable} holds a character that no key has")
        self._root = str(settings.base_url).rstrip("/").removesuffix("/v1")
        self._listeners: set[_Listener] = set()
        self._heard_at, self.places = 0.0, Places()
        self.was_down = False

    async def open(self) -> None:
        """The environment's proxy is looked up once: aiohttp would do so for each request."""
        url = urlsplit(self._root)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={"Authorization": f"Bearer {self._key}"} if self._key else None,
            timeout=aiohttp.ClientTimeout(),
            proxy=None if proxy_bypass(url.netloc) else getproxies().get(url.scheme),
        )
        self._watching = asyncio.create_task(self._watch())

    async def close(self) -> None:
        await self._session.close()

    async def send(self, path: str, body: Any, hear: Callable[[Any], None]) -> None:
        """Post `body`, or else get. `hear` takes the reply, or each event if it is streamed.

        Causes are dropped from errors, since a reply may quote the key and DEBUG would show it.
        """
        try:
            async with asyncio.timeout(None) as timeout:
                self._listeners.add(listener := _Listener(timeout, time.monotonic()))
                try:
                    await self._exchange(path, body, hear, listener)
                finally:
                    self._listeners.discard(listener)
        except TimeoutError:
            problem = f"was silent for {self._seconds:g} s on each try; raise --request-timeout"
        except aiohttp.ClientError as error:
            self.was_down |= isinstance(error, aiohttp.ClientConnectorError)
            problem = f"gave no reply: {self._without_key(first_line(error))} Is it up?"
        except json.JSONDecodeError:
            raise ServerError(
                f"the server at {self._root} did not answer in JSON", pause=0
            ) from None
        else:
            return
        raise ServerError(f"the server at {self._root} {problem}")

    async def _exchange(
        self, path: str, body: Any, hear: Callable[[Any], None], listener: _Listener
    ) -> None:
        method, url = "GET" if body is None else "POST", self._root + path
        async with self._session.request(method, url, json=body, allow_redirects=False) as response:
            if response.status != 200:
                raise self._refusal(
                    response.status, await response.text(errors="replace"), response.headers
                )
            is_streamed, held = response.content_type == "text/event-stream", b""
            async for data in response.content.iter_any():
                listener.heard_at = self._heard_at = time.monotonic()
                listener.has_begun, held = True, held + data
                if is_streamed:
                    *lines, held = held.split(b"\n")
                    for line in lines:
                        if line.startswith(b"data:") and line[5:].strip() != b"[DONE]":
                            self._pass_on(line[5:], hear)
            if not is_streamed:
                self._pass_on(held, hear)

    def _pass_on(self, data: bytes, hear: Callable[[Any], None]) -> None:
        event = json.loads(data.decode(errors="replace"))
        if isinstance(event, dict) and (error := event.get("error")):
            code = error.get("code") if isinstance(error, dict) else None
            raise self._refusal(code if isinstance(code, int) else 500, json.dumps(error), {})
        hear(event)

    async def _watch(self) -> None:
        """A request in the server's queue is not late while the server is answering others."""
        while True:
            await asyncio.sleep(min(1.0, self._seconds / 4))
            for own in self._listeners:
                heard_at = own.heard_at if own.has_begun else max(own.heard_at, self._heard_at)
                if time.monotonic() - heard_at > self._seconds and own.timeout.when() is None:
                    own.timeout.reschedule(0)

    def _refusal(self, status: int, said: str, headers: Any) -> ServerError:
        remedy = {
            401: f"Put its key in {self._variable}",
            404: "Check --base-url and --served-model",
        }.get(status, "Once it is mended, repeat the command to resume")
        said = " ".join(self._without_key(said)[:300].split())
        pauses = (
            (headers.get(name, ""), unit)
            for name, unit in (("retry-after-ms", 1000), ("retry-after", 1))
        )
        pause = next((int(text) / unit for text, unit in pauses if text.isdecimal()), None)
        return ServerError(
            f"the server at {self._root} answered {status}: {said}. {remedy}", status, pause
        )

    def _without_key(self, text: str) -> str:
        return text.replace(self._key, "…") if self._key else text
