"""A tiny package index on this machine, to stand in for your company's."""

import base64
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WHEEL = "company_tools-1.0-py3-none-any.whl"
INFO = "company_tools-1.0.dist-info"
FILES = {
    "company_tools.py": "GREETING = 'Hello from the private index.'\n",
    f"{INFO}/METADATA": "Metadata-Version: 2.1\nName: company-tools\nVersion: 1.0\n",
    f"{INFO}/WHEEL": "Wheel-Version: 1.0\nTag: py3-none-any\n",
    f"{INFO}/RECORD": "",
}


def start(user, password):
    """Serves the package company-tools to that user, and gives the index's host and port."""
    login = "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, text in FILES.items():
            archive.writestr(name, text)
    pages = {
        "/simple/company-tools/": f'<a href="{WHEEL}">{WHEEL}</a>'.encode(),
        f"/simple/company-tools/{WHEEL}": wheel.getvalue(),
    }

    class Index(BaseHTTPRequestHandler):
        def do_GET(self):
            is_let_in = self.headers["Authorization"] == login
            self.send_response(401 if not is_let_in else 200 if self.path in pages else 404)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(pages.get(self.path, b"") if is_let_in else b"")

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Index)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"127.0.0.1:{server.server_port}"
