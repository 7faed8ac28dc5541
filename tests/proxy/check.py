"""Puts nginx in front of examples/server with a plain `proxy_pass`, and asks as an outsider would.

nginx then connects from loopback and names loopback in `Host`, so the listener cannot tell its
clients from the machine's own users.

Usage: check.py NGINX SERVER
"""

import base64
import gzip
import json
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

TOKEN = "the-users-token"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
PATIENCE_SECONDS = 60
TEMPORARY_FOLDERS = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
# No answer has the name of a detail unless it has a value too.
DETAIL = b"request_id"
ROUTES_WITH_DETAILS = ["/", "/page.json", "/snapshot.json", "/report.txt", "/timeline.pftrace"]


@dataclass
class Answer:
    status: int
    body: bytes
    url: str


class Client:
    """It keeps cookies and follows redirects, as a browser does."""

    def __init__(self) -> None:
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
        self.opener = urllib.request.build_opener(*handlers)

    def ask(self, url: str, headers: dict[str, str] | None = None, body: bytes | None = None) -> Answer:
        request = urllib.request.Request(url, body, headers or {})
        try:
            answer = self.opener.open(request, timeout=PATIENCE_SECONDS)
        except urllib.error.HTTPError as refusal:
            answer = refusal
        with answer:
            return Answer(answer.status, answer.read(), answer.url)

    def reads(self, base: str, headers: dict[str, str] | None = None) -> str:
        """What it gets from the routes that can have details, which must all agree."""

        def verdict(answer: Answer) -> str:
            if answer.status != 200:
                assert DETAIL not in answer.body, answer
                return str(answer.status)
            return "details" if DETAIL in answer.body else "no details"

        verdicts = {route: verdict(self.ask(base + route, headers)) for route in ROUTES_WITH_DETAILS}
        assert len(set(verdicts.values())) == 1, verdicts
        return verdicts["/"]


@dataclass
class Site:
    """The addresses of nginx, and what the server printed."""

    root: str
    """The listener at the root."""
    prefixed: str
    """The listener under a prefix, which nginx takes off."""
    service: str
    """The service's own port, which has `/profile`."""
    printed: str


def expect(found: object, wanted: object) -> None:
    assert found == wanted, f"got {found}, and expected {wanted}"


def start(stack: ExitStack, command: list[str], environment: dict[str, str], log: Path) -> "subprocess.Popen[str]":
    errors = stack.enter_context(log.open("w"))
    pipe = subprocess.PIPE
    process = subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, stderr=errors, text=True)
    stack.enter_context(process)
    stack.callback(process.kill)
    return process


def start_nginx(stack: ExitStack, nginx: str, folder: Path, listener: str, service: str) -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    temporary = "".join(f"{name}_temp_path {folder}/{name};" for name in TEMPORARY_FOLDERS)
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {folder}/nginx.pid;
        events {{}}
        http {{
            access_log off; {temporary}
            server {{
                listen 127.0.0.1:{port};
                location / {{ proxy_pass http://{listener}; }}
                location /gpu/7/ {{ proxy_pass http://{listener}/; }}
                location /service/ {{ proxy_pass http://{service}/; }}
            }}
        }}""")
    log = folder / "nginx.log"
    process = start(stack, [nginx, "-e", "stderr", "-p", str(folder), "-c", "nginx.conf"], {}, log)
    deadline = time.monotonic() + PATIENCE_SECONDS
    # It writes this file once it has the port.
    while not (folder / "nginx.pid").exists():
        assert process.poll() is None and time.monotonic() < deadline, f"nginx did not start: {log.read_text()}"
        time.sleep(0.05)
    return f"http://127.0.0.1:{port}"


@contextmanager
def site(nginx: str, program: str, **settings: str) -> Iterator[Site]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        log = folder / "server.log"
        server = start(stack, [program, "--stdin"], {"TRACING_GPU_LISTEN": "0"} | settings, log)
        assert server.stdin and server.stdout
        lines = [server.stdout.readline() for _ in range(2)]
        assert all(lines), f"the server has ended: {log.read_text()}"
        printed, service = (line.split()[-1] for line in lines)

        # A request that hangs stays in flight, so every route has its id.
        order = {"after_ms": 0, "model": "chat", "prompt_tokens": 10, "answer_tokens": 2, "timeout_ms": 600_000}
        for orders in [[order | {"trouble": "hang"}], [order | {"after_ms": 10 * at} for at in range(20)]]:
            print(json.dumps(orders), file=server.stdin, flush=True)
        expect(len(json.loads(server.stdout.readline())), 20)

        root = start_nginx(stack, nginx, folder, printed.split("/")[2], service.split("/")[2])
        yield Site(root, f"{root}/gpu/7", f"{root}/service", printed)


def check_metrics_are_open(base: str) -> None:
    answer = Client().ask(f"{base}/metrics", {"Accept-Encoding": "gzip"})
    expect(answer.status, 200)
    metrics = gzip.decompress(answer.body)
    assert b'span_name="request"' in metrics and DETAIL not in metrics


def check_with_a_token(site: Site) -> None:
    assert TOKEN not in site.printed
    for base in [site.root, site.prefixed]:
        check_metrics_are_open(base)
        expect(Client().reads(base), "401")
        expect(Client().reads(base, {"Authorization": "Bearer wrong"}), "401")
        expect(Client().reads(base, BEARER), "details")
        expect(Client().ask(f"{base}/control", BEARER, b"{}").status, 200)

        for query, form in [(f"&token={TOKEN}", None), ("", f"token={TOKEN}".encode())]:
            browser = Client()
            page = browser.ask(f"{base}/?last=5m{query}", body=form)
            expect((page.status, page.url), (200, f"{base}/?last=5m"))
            expect(browser.reads(base), "details")
            expect(browser.ask(f"{base}/control", body=b"{}").status, 401)
            if base == site.prefixed:
                # The cookie goes to no other path of the host.
                expect(browser.reads(site.root), "401")


def check_with_no_token(site: Site) -> None:
    query = site.printed[site.printed.index("/?token=") :]
    for base in [site.root, site.prefixed]:
        check_metrics_are_open(base)
        expect(Client().reads(base), "no details")
        browser = Client()
        expect(browser.ask(base + query).url, f"{base}/")
        expect(browser.reads(base), "details")
        made = {"Authorization": f"Bearer {query.removeprefix('/?token=')}"}
        expect(browser.ask(f"{base}/control", made, b"{}").status, 403)


def check_the_services_own_route(site: Site) -> None:
    def login(password: str) -> dict[str, str]:
        return {"Authorization": f"Basic {base64.b64encode(f'admin:{password}'.encode()).decode()}"}

    profile = f"{site.service}/profile"
    expect(Client().reads(profile), "401")
    expect(Client().reads(profile, login("wrong")), "401")
    expect(Client().reads(profile, login("right")), "details")
    expect([Client().ask(profile, headers).status for headers in [{}, login("right")]], [401, 200])


def main(nginx: str, program: str) -> None:
    with site(nginx, program, TRACING_GPU_TOKEN=TOKEN) as guarded:
        check_with_a_token(guarded)
        print("With a token, nginx's clients read only /metrics until they give it.")
    with site(nginx, program, ADMIN_PASSWORD="right") as plain:
        check_with_no_token(plain)
        print("With none, they get no details until they open the printed address.")
        check_the_services_own_route(plain)
        print("/profile is behind the service's own password.")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
