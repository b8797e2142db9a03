"""A synthetic stand-in for EMBER2024's test archives, and a loopback Hub that serves them.

A record takes each group from one of 40 real harmless files, has its own hash, timestamp and count
of strings, and is labelled by the published model plus noise. As in the published archives, each
weekly file lists its records and then lists them again, with capa's findings added.
"""

import gzip
import hashlib
import json
import lzma
import re
import threading
import zipfile
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

from tests.support import SHARED
from vendor_kit.features.columns import COLUMNS
from vendor_kit.features.vector import vectorize
from vendor_kit.model.forests import Forest, Model
from vendor_kit.model.trees import Booster

MODEL = "EMBER2024_PE.model"
SHARES = {"Win32": 6, "Win64": 2, "Dot_Net": 1}
FIRST_DAY = datetime(2024, 9, 22, tzinfo=UTC)
QUICK_SETTINGS = """
attacked = 10
[learner]
trees = 10
column_share = 0.05
bins = 15
[hardening]
evasions = 20
[margins]
missed = 0.2
false_positives = 0.2
"""
_LONGEST_GROUP = 6000  # characters; records then average the published 11 KB or so


@cache
def model_text():
    return lzma.decompress((SHARED / f"data/ember3/{MODEL}.xz").read_bytes())


def real_vectors():
    """Of the 40 real files."""
    with gzip.open(SHARED / "data/ember3/raw-records.jsonl.gz") as lines:
        return np.array([vectorize(json.loads(line)) for line in lines])


@cache
def _pool(size):
    """Records with a `%d` for each varied value, and their labels."""
    rng = np.random.default_rng(0)
    with gzip.open(SHARED / "data/ember3/raw-records.jsonl.gz") as lines:
        real = list(map(json.loads, lines))
    groups = {
        group: [r[group] for r in real if len(json.dumps(r[group])) < _LONGEST_GROUP]
        for group in real[0]
        if group != "sha256"
    }
    texts, vectors = [], []
    for _ in range(size):
        record = {group: kinds[rng.integers(len(kinds))] for group, kinds in groups.items()}
        for counts in ("histogram", "byteentropy"):
            record[counts] = (record[counts] * rng.uniform(0.8, 1.2, 256)).astype(int).tolist()
        vectors.append(vectorize(record))
        text = json.dumps(record).replace("%", "%%")
        pieces = re.split(r'(?<="timestamp": )(\d+)|(?<="numstrings": )(\d+)', text)
        values = [int(a or b) for a, b in zip(pieces[1::3], pieces[2::3], strict=True)]
        texts.append(("%d".join(pieces[::3])[1:-1].encode(), np.array(values)))
    model = Model(COLUMNS, (Forest((Booster.parse(model_text().decode()),)),))
    margins = model.margins(np.array(vectors))
    margins += rng.normal(0, 0.15 * margins.std(), size)
    return texts, margins > np.median(margins)


def week_lines(kind, week, count, pool=3000):
    """Each record once, without its closing brace. Week 0 is the first test week."""
    (texts, labels), start = _pool(pool), FIRST_DAY + timedelta(weeks=week)
    rng = np.random.default_rng([list(SHARES).index(kind), week + 52])
    for number, drawn in enumerate(rng.integers(pool, size=count)):
        head = {
            "sha256": hashlib.sha256(f"{kind} {week} {number}".encode()).hexdigest(),
            "first_submission_date": int(start.timestamp() + rng.integers(7 * 86400)),
            "label": int(labels[drawn]),
            "file_type": kind,
            "week_id": 52 + week,
        }
        text, values = texts[drawn]
        varied = values + rng.integers(np.minimum(values // 20 + 2, 10**6))
        yield json.dumps(head)[:-1].encode() + b", " + text % tuple(varied)


def write_archive(path, kind, weeks, count, pool=3000, name="test"):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for week in weeks:
            start = FIRST_DAY + timedelta(weeks=week)
            member = f"{start:%F}_{start + timedelta(days=6):%F}_{kind}_{name}.jsonl"
            with archive.open(member, "w", force_zip64=True) as stream:
                for ending in (b"}\n", b', "caps": ["read file"]}\n'):
                    for line in week_lines(kind, week, count, pool):
                        stream.write(line + ending)


def write_mock(folder, records, weeks=12, pool=3000):
    """The four published files, with about so many distinct records."""
    (folder / MODEL).write_bytes(model_text())
    for kind, share in SHARES.items():
        count = round(records * share / sum(SHARES.values()) / weeks)
        write_archive(folder / f"{kind}_test.zip", kind, range(weeks), count, pool)


class _Hub(BaseHTTPRequestHandler):
    """Like the Hub, it answers for a large file with its SHA-256 and a redirect."""

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        hub = self.server
        hub.requests.append((self.command, self.path, self.headers["Range"]))
        name = self.path.rpartition("/")[2]
        repo = "joyce8/EMBER2024-benchmark-models" if name == MODEL else "datasets/joyce8/EMBER2024"
        if not (path := hub.folder / name).is_file():
            return self._head(404, {"X-Error-Code": "EntryNotFound"})
        if self.path == f"/{repo}/resolve/main/{name}":
            with path.open("rb") as stream:
                digest = hashlib.file_digest(stream, hub.etag).hexdigest()
            about = {"X-Linked-ETag": f'"{digest}"', "X-Linked-Size": path.stat().st_size}
            elsewhere = f"http://localhost:{hub.server_port}/storage/{name}"
            return self._head(302, about | {"X-Repo-Commit": "0" * 40, "Location": elsewhere})
        if self.path != f"/storage/{name}":
            return self._head(404, {})
        content = path.read_bytes()
        start = int(((hub.ranges and self.headers["Range"]) or "bytes=0-")[6:-1])
        span = {"Content-Range": f"bytes {start}-{len(content) - 1}/{len(content)}"}
        self._head(206 if start else 200, span if start else {}, len(content) - start)
        return hub.send(self.wfile, name, content[start:])

    def _head(self, status, headers, length=0):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": length}).items():
            self.send_header(key, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def hub_serving(folder):
    """Set `send` to break a transfer, and `ranges` to False to ignore Range headers."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Hub) as hub:
        hub.folder, hub.requests, hub.ranges, hub.etag = folder, [], True, "sha256"
        hub.send = lambda stream, name, content: stream.write(content)
        hub.url = f"http://127.0.0.1:{hub.server_port}"
        threading.Thread(target=hub.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
