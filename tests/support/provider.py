"""A real HTTP provider on loopback, for any test, sync or async.

It has no idempotency: each request that it accepts is one more order.

    with Provider() as provider:
        provider.script(Drop(), Reply(402, {"error": "no funds"}))  # then as usual: 201
        ...POST to provider.url...
        provider.wait_for(2)  # from async code: await asyncio.to_thread(provider.wait_for, 2)
        assert len(provider.orders) == 1
"""

import contextlib
import json
import socket
import threading
from collections import deque
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler
from typing import Any

PATIENCE = 120


@dataclass
class Received:
    method: str
    path: str
    headers: Message
    body: bytes

    @property
    def key(self):
        return self.headers["Idempotency-Key"]

    def json(self):
        return json.loads(self.body)


@dataclass
class Reply:
    """Answer. With no body, a 2xx describes the order."""

    status: int = 201
    body: Any = None
    """Bytes as they are, or any other value as JSON."""
    headers: dict = field(default_factory=dict)
    accept: bool | None = None
    """Whether the order is placed. By default it is for a 2xx."""


@dataclass
class Drop:
    """Close the connection without a word."""

    accept: bool = True


@dataclass
class Hang:
    """Place the order, and answer only after `release()`."""

    then: Reply | Drop = field(default_factory=Reply)
    accept: bool = True
    released: threading.Event = field(default_factory=threading.Event)

    def release(self):
        self.released.set()


@dataclass
class Raw:
    """Write these pieces of bytes, which need not be HTTP nor ever end, and close."""

    pieces: Any
    accept: bool = True


class Server:
    """A threaded HTTP/1.1 server that can go down and come back on the same port."""

    def __init__(self, tls=None):
        self.port = 0
        self.connections = 0
        """How many it has accepted so far."""
        self._tls = tls
        self._listener = None
        self._open = set()
        self._hangs = []
        self._changed = threading.Condition()
        self.up()

    def handle(self, request):
        """Return a Reply, Drop, Hang or Raw. Calls don't overlap."""
        raise NotImplementedError

    @property
    def origin(self):
        return f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.down()

    def up(self):
        self._listener = socket.create_server(("127.0.0.1", self.port), backlog=2048)
        self.port = self._listener.getsockname()[1]
        self._acceptor = threading.Thread(target=self._accept, args=[self._listener], daemon=True)
        self._acceptor.start()

    def down(self):
        """Refuse new connections and cut the open ones, as a dead process would."""
        listener, self._listener = self._listener, None
        if listener is None:
            return
        with contextlib.suppress(OSError):  # wakes `accept`, which closing doesn't do everywhere
            socket.create_connection(("127.0.0.1", self.port)).close()
        self._acceptor.join()
        listener.close()
        for connection in list(self._open):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)
        self.release()

    def release(self):
        """Let every hanging request go on."""
        with self._changed:
            while self._hangs:
                self._hangs.pop().release()

    def wait_until(self, condition, timeout=30):
        with self._changed:
            assert self._changed.wait_for(condition, timeout), "The provider waited in vain."

    def _accept(self, listener):
        while True:
            connection, address = listener.accept()
            if self._listener is not listener:
                connection.close()
                return
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls:
                connection = self._tls.wrap_socket(
                    connection, server_side=True, do_handshake_on_connect=False
                )
            self._open.add(connection)
            with self._changed:
                self.connections += 1
                self._changed.notify_all()
            threading.Thread(target=self._serve, args=[connection, address], daemon=True).start()

    def _serve(self, connection, address):
        with connection, contextlib.suppress(OSError):
            _Handler(connection, address, self)
        self._open.discard(connection)

    def _decide(self, request):
        with self._changed:
            behaviour = self.handle(request)
            if isinstance(behaviour, Hang):
                self._hangs.append(behaviour)
            self._changed.notify_all()
        if isinstance(behaviour, Hang):
            behaviour.released.wait(PATIENCE)
            return behaviour.then
        return behaviour


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        behaviour = self.server._decide(Received(self.command, self.path, self.headers, body))
        if isinstance(behaviour, Reply):
            self.reply(behaviour)
            return
        self.close_connection = True
        if isinstance(behaviour, Raw):
            for piece in behaviour.pieces:
                self.wfile.write(piece)

    do_GET = do_POST = do_PUT = do_DELETE = serve  # noqa: N815

    def reply(self, reply):
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response_only(reply.status)
        headers = {"Content-Type": "application/json", "Content-Length": len(body), **reply.headers}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Provider(Server):
    """A supplier for the HTTP adapter: POST to `url`, look up at `lookup_url`."""

    def __init__(self, tls=None):
        self.requests = []
        """Every request but the look-ups."""
        self.lookups = []
        self.orders = []
        """The orders placed, each in the form that a look-up or a callback gives."""
        self.usual = Reply()
        """What happens once the script has run out: a behaviour, or a function of the request."""
        self._script = deque()
        super().__init__(tls)

    @property
    def url(self):
        return f"{self.origin}/orders"

    @property
    def lookup_url(self):
        return f"{self.origin}/orders/{{idempotency_key}}"

    def script(self, *behaviours):
        """Say what happens to the next requests, one behaviour each."""
        self._script.extend(behaviours)

    def wait_for(self, count, timeout=30):
        self.wait_until(lambda: len(self.requests) >= count, timeout)

    def handle(self, request):
        if request.method == "GET":
            self.lookups.append(request)
            key = request.path.rpartition("/")[2]
            found = next((order for order in self.orders if order["idempotency_key"] == key), None)
            return Reply(200, found) if found else Reply(404, {"error": "no such order"})
        self.requests.append(request)
        behaviour = self._script.popleft() if self._script else self.usual
        if callable(behaviour):
            behaviour = behaviour(request)
        accept = behaviour.status // 100 == 2 if behaviour.accept is None else behaviour.accept
        return _described(behaviour, self._place(request) if accept else {})

    def _place(self, request):
        action = request.json()
        order = {
            "id": f"order-{len(self.orders) + 1}",
            "idempotency_key": request.key,
            "status": "confirmed",
        }
        if "currency" in action:
            amounts = (action[n] for n in ("amount", "total", "total_amount") if n in action)
            order |= {"amount": next(amounts, None), "currency": action["currency"]}
        self.orders.append(order)
        return order


def _described(behaviour, order):
    if isinstance(behaviour, Hang):
        return Hang(_described(behaviour.then, order), released=behaviour.released)
    if isinstance(behaviour, Reply) and behaviour.body is None:
        return Reply(behaviour.status, order, behaviour.headers)
    return behaviour
