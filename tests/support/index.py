"""A package index on loopback that can misbehave on request."""

import base64
import hashlib
import io
import json
import math
import re
import socket
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

from gpu_setup.text import tables
from support import wheels

MODERN = ("75", "80", "86", "90", "100", "120")
LEGACY = ("50", "60", "70", "75", "80", "86", "90")


def closed_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return f"http://127.0.0.1:{listener.getsockname()[1]}"


def point_vendors_at(monkeypatch, url):
    places = {"pytorch": "whl", "pytorch-nightly": "whl/nightly"}
    for row in tables.table("indexes"):
        monkeypatch.setitem(row, "url", f"{url}/{places.get(row['name'], row['name'])}")


class Index(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, context=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if context:
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.url = f"http{'s' * bool(context)}://127.0.0.1:{self.server_port}"
        self.shelves = {}
        self.ranges = self.hashes = self.metadata = True
        self.flat = self.json_only = False
        self.yanked = set()
        self.dates = {}
        """The day on which each file was uploaded, for those that have one."""
        self.login = None
        self.rate = 0
        self.link_base = None
        """Replaces the start of each link, which is otherwise root-relative."""
        self.intercept = lambda handler: False
        """Answers a request itself by returning true."""
        self.cuts = []
        """(offset, seconds): the next torch response to pass that offset stalls there, then breaks off."""
        self.quota = math.inf
        """Once this many bytes are sent, each download hangs until it is raised, and then breaks off."""
        self.log, self.sent = [], 0
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def add(self, shelf, *files):
        self.shelves.setdefault(shelf, {}).update(files)

    def publish(self, project, version, source="", requires=(), day=None, files=None):
        """A package of the default index, whose one module is `source`."""
        contents = {f"{project.replace('-', '_')}/__init__.py": source} | (files or {})
        name, body = wheels.wheel(project, version, contents, requires)
        self.add("simple", (name, body))
        self.dates |= {name: day} if day else {}

    def stop(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass

    def page(self, shelf, project):
        links = []
        for name, body in self.shelves[shelf].items():
            if project is None or re.sub(r"[_.]", "-", name.partition("-")[0].lower()) == project:
                digest = f"#sha256={hashlib.sha256(body).hexdigest()}" if self.hashes else ""
                side = ' data-core-metadata="true"' * (self.metadata and name.endswith(".whl") and shelf != "amd")
                side += ' data-yanked=""' * (name in self.yanked)
                side += f' data-upload-time="{self.dates[name]}T12:00:00Z"' if name in self.dates else ""
                links.append(f'<a href="{self.link_base or ""}/{shelf}/{quote(name)}{digest}"{side}>{name}</a>')
        return "".join(links)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)
        return True

    def listing(self, path):
        server, (shelf, _, project) = self.server, path.rpartition("/")
        if path == "whl/torch":
            return "".join(server.page(name, "torch") for name in server.shelves if name.startswith("whl/"))
        if server.flat and path.startswith("whl"):
            return server.page(path, None) if path in server.shelves else ""
        return server.page(shelf, project) if shelf in server.shelves else ""

    def reply_in_json(self, page):
        kind = "application/vnd.pypi.simple.v1+json"
        files = [
            {"filename": name, "url": url, "hashes": {"sha256": digest}, "yanked": "yanked" in more}
            for url, digest, more, name in re.findall(r'href="(.*?)#sha256=(\w+)"(.*?)>(.*?)<', page)
        ]
        body = json.dumps({"meta": {"api-version": "1.0"}, "name": "x", "files": files}).encode()
        return self.reply(200, body, Content_Type=kind) if kind in self.headers["Accept"] else self.reply(406)

    def send_file(self, name, body):
        server, start, end, status = self.server, 0, len(body), 200
        headers = {"Accept_Ranges": "bytes"} if server.ranges else {}
        span = server.ranges and re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if span:
            start, end, status = int(span[1]), min(end, int(span[2] or end) + 1), 206
            headers["Content_Range"] = f"bytes {start}-{end - 1}/{len(body)}"
        self.reply(status, Content_Length=end - start, Cache_Control="max-age=86400", **headers)
        for at in range(start, end if self.command == "GET" else 0, 1 << 16):
            block = body[at : min(end, at + (1 << 16))]
            if name.startswith("torch-") and server.cuts and at <= server.cuts[0][0] < at + len(block):
                time.sleep(server.cuts.pop(0)[1])
                self.close_connection = True
                return
            if server.sent > server.quota:
                while server.sent > server.quota:
                    time.sleep(0.02)
                self.close_connection = True
                return
            self.wfile.write(block)
            server.sent += len(block)
            time.sleep(len(block) / server.rate if server.rate else 0)

    def do_GET(self):
        server, raw = self.server, urlsplit(self.path).path
        server.log.append((self.command, raw, dict(self.headers)))
        if server.intercept(self):
            return None
        if (
            server.login
            and self.headers["Authorization"] != f"Basic {base64.b64encode(server.login.encode()).decode()}"
        ):
            return self.reply(401, WWW_Authenticate="Basic")
        path = unquote(raw).strip("/").replace("sub/path", "whl")
        missing = 403 if path.startswith("whl") else 404  # as PyTorch's index does, also for a literal +
        if raw.endswith("/"):
            page = self.listing(path)
            if page and server.json_only:
                return self.reply_in_json(page)
            return (
                self.reply(200, f"<!DOCTYPE html><html>{page}</html>".encode(), Content_Type="text/html")
                if page
                else self.reply(missing)
            )
        shelf, _, name = path.removesuffix(".metadata").rpartition("/")
        body = server.shelves.get(shelf, {}).get(name)
        if body is None or ("+" in raw and missing == 403):
            return self.reply(missing)
        if path.endswith(".metadata"):
            archive = zipfile.ZipFile(io.BytesIO(body))
            return self.reply(200, archive.read(next(n for n in archive.namelist() if n.endswith("info/METADATA"))))
        return self.send_file(name, body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def held_back(index, is_wanted, until):
    """The server answers no such request before `until` is true. Returns whether it became so, for each."""
    outcomes = []

    def intercept(handler):
        if handler.command == "GET" and handler.path.endswith(".whl") and is_wanted(handler):
            outcomes.append(any(until() or threading.Event().wait(0.05) for _ in range(400)))

    index.intercept = intercept
    return outcomes


def stock(index):
    """A small world: /simple is the default index, /whl PyTorch's and /amd AMD's."""
    w = wheels
    cudnn = {
        major: w.wheel(f"nvidia-cudnn-cu{major}", "9.1", {"nvidia/cudnn/lib/libcudnn.so.9": f"cu{major}"})
        for major in (12, 13)
    }
    on13, on12 = ["nvidia-cudnn-cu13==9.1", "triton==3.8"], ["nvidia-cudnn-cu12==9.1", "triton==3.8"]
    index.add("simple", *cudnn.values(), w.wheel("basics", "2.0"), w.numpy("1.26.4"), w.numpy("2.3.0"))
    index.add(
        "simple",
        w.wheel("triton", "3.8"),
        w.wheel("rocm", "0.1.0"),
        w.wheel("rocm-sdk-core", "99"),
        w.wheel("plain", "1.0"),
    )
    index.add(
        "simple", w.torch("2.14.1+cu130", MODERN, on13, suffix=False), w.vision("0.29.1", "2.14.1", "cu130", False)
    )
    index.add("simple", w.wheel("app", "1.0", requires=["torch"]), w.wheel("app", "2.0", requires=["torch>=2.15"]))
    index.add(
        "simple", w.wheel("capped", "1.0", requires=["torch"]), w.wheel("capped", "2.0", requires=["torch>=2.6,<2.9"])
    )
    index.add(
        "simple", w.wheel("viewer", "1.0", requires=["torchvision"]), w.wheel("ancient", "1.0", requires=["torch<2.3"])
    )
    index.add("simple", w.wheel("speech", "1.0", requires=["torch", "triton>=2"]))
    for name, targets, needs, companion in (
        ("2.2.2+cpu", (), [], "0.17.2"),
        ("2.8.0+cpu", (), [], "0.23.0"),
        ("2.14.1+cpu", (), [], "0.29.1"),
        ("2.16.0+cpu", (), [], "0.29.2"),
        ("2.8.0+cu128", ("70", *MODERN), on12, "0.23.0"),
        ("2.14.1+cu126", LEGACY, on12, "0.29.1"),
        ("2.16.0+cu132", MODERN, on13, "0.29.2"),
        ("2.8.0+rocm6.4", ("gfx1030", "gfx1100"), ["pytorch-triton-rocm==3.4"], "0.23.0"),
        ("2.15.0+xpu", (), ["new-intel-runtime==1"], "0.29.2"),
    ):
        version, flavour = name.split("+")
        index.add(
            f"whl/{flavour}",
            w.torch(name, targets, needs),
            w.vision(companion, version, flavour),
            w.wheel("basics", "1.0"),
        )
    index.add("whl/rocm6.4", w.wheel("pytorch-triton-rocm", "3.4", {"triton/__init__.py": "version = 'rocm'\n"}))
    index.add("whl/xpu", w.wheel("new-intel-runtime", "1", {"new_intel_runtime-1.data/data/lib/libsycl.so.9": "sycl"}))
    name, targets = "2.15.0+rocm10.2.0", ("gfx1030", "gfx1031", "gfx1100", "gfx1151")
    meta = w.wheel("rocm", "10.2.0", requires=['rocm-sdk-core; extra == "libraries"'], extras=["libraries"])
    index.add("amd", w.torch(name, targets, ["rocm[libraries]==10.2.0"]), w.vision("0.29.2", "2.15.0", "rocm10.2.0"))
    index.add("amd", w.sdist("rocm", "10.2.0", meta), w.wheel("rocm-sdk-core", "10.2.0"), w.wheel("basics", "1.0"))
    index.add("amd", *(w.wheel(f"amd-torch-device-{t}", name, {f"torch/.kpack/{t}.kpack": t}) for t in targets))
