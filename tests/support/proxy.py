"""A relay to an API server, on loopback, that can break as networks and servers do."""

import asyncio
import json
import re
import threading
from contextlib import suppress
from dataclasses import dataclass

from tests.support.ports import reserve_port

_REQUEST_LINE = re.compile(rb"(GET|POST|PUT|PATCH|DELETE) \S+ HTTP/1\.1\r\n")


@dataclass
class Rule:
    pattern: str  # searched for in the first piece of a request
    times: float
    reply: bytes | None = None  # answer in the server's place
    rewrite: tuple[str, str] | None = None
    lose_reply: bool = False
    released: threading.Event | None = None  # the request waits for it
    hits: int = 0


class Relay:
    """`connect` opens the far end. Rules work where it is also what ends TLS."""

    def __init__(self, connect, host="127.0.0.1"):
        self.requests = []  # the request lines that passed in the clear
        self.frozen = False  # connections stay open, and no reply comes
        self._connect, self._host = connect, host
        self._rules = []
        self._connections = {}  # each client's writer, with its latest request line
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.port = reserve_port()
        self.mend()

    def answer(self, pattern, status, message, *, times=1, headers="", reason=""):
        body = json.dumps({"kind": "Status", "code": status, "message": message, "reason": reason})
        head = f"HTTP/1.1 {status} X\r\nContent-Length: {len(body)}\r\nConnection: close\r\n"
        return self._add(Rule(pattern, times, reply=f"{head}{headers}\r\n{body}".encode()))

    def rewrite(self, pattern, old, new, *, times=1):
        return self._add(Rule(pattern, times, rewrite=(old, new)))

    def lose_reply(self, pattern):
        """The server gets the request, and the client a broken connection."""
        return self._add(Rule(pattern, 1, lose_reply=True))

    def hold(self, pattern):
        return self._add(Rule(pattern, 1, released=threading.Event()))

    def drop(self, pattern=""):
        """Break the connections whose latest request matches."""

        async def abort():
            for writer, line in list(self._connections.items()):
                if re.search(pattern, line):
                    writer.transport.abort()

        self._run(abort())

    def cut(self):
        self._is_cut = True
        self._loop.call_soon_threadsafe(self._server.close)
        self.drop()

    def mend(self):
        self._is_cut = False
        self._server = self._run(asyncio.start_server(self._serve, self._host, self.port))

    def close(self):
        async def finish():
            if others := asyncio.all_tasks() - {asyncio.current_task()}:
                await asyncio.wait(others, timeout=5)

        self.cut()
        self._run(finish())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _add(self, rule):
        self._rules.append(rule)
        return rule

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _serve(self, reader, writer):
        if self._is_cut:  # it was accepted just before, and `drop` has missed it
            writer.transport.abort()
            return
        self._connections[writer] = ""
        losing = []
        with suppress(OSError):
            far_reader, far_writer = await self._connect()
            ways = [
                asyncio.create_task(self._requests(reader, writer, far_writer, losing)),
                asyncio.create_task(self._replies(far_reader, writer, losing)),
            ]
            await asyncio.wait(ways, return_when=asyncio.FIRST_COMPLETED)
            for way in ways:
                way.cancel()
            await asyncio.gather(*ways, return_exceptions=True)
            far_writer.transport.abort()
        del self._connections[writer]
        writer.close()

    async def _requests(self, reader, writer, far_writer, losing):
        while data := await reader.read(1 << 16):
            if line := _REQUEST_LINE.match(data):
                self._connections[writer] = line[0].decode()
                self.requests.append(line[0].decode())
                if rule := self._rule_for(data):
                    if rule.reply:
                        writer.write(rule.reply)
                        return
                    while rule.released and not (rule.released.is_set() or self._is_cut):
                        await asyncio.sleep(0.05)
                    if rule.rewrite:
                        old, new = (text.encode() for text in rule.rewrite)
                        data = re.sub(old, new, data, count=1)
                    losing += [True] * rule.lose_reply
            far_writer.write(data)
            await far_writer.drain()

    async def _replies(self, far_reader, writer, losing):
        while (data := await far_reader.read(1 << 16)) and not losing:
            if self.frozen:
                await asyncio.Event().wait()
            writer.write(data)
            await writer.drain()

    def _rule_for(self, data):
        for rule in self._rules:
            if rule.hits < rule.times and re.search(rule.pattern.encode(), data, re.DOTALL):
                rule.hits += 1
                return rule
        return None
