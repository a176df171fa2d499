"""A package index on loopback, holding packages that exist nowhere else."""

import base64
import io
import ssl
import zipfile

import trustme
from aiohttp import web

from tests.support.proxy import Proxy

_WHEEL = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def wheel(name, build):
    """The file name and bytes of a wheel whose one module has `BUILD == build`."""
    files = {
        f"{name}.py": f"BUILD = {build!r}\n",
        f"{name}-1.0.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
        f"{name}-1.0.dist-info/WHEEL": _WHEEL,
        f"{name}-1.0.dist-info/RECORD": "",
    }
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return f"{name}-1.0-py3-none-any.whl", content.getvalue()


def server_tls(authority=None):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    (authority or trustme.CA()).issue_cert("127.0.0.1").configure_cert(context)
    return context


def pip_index(name, build, *, tls=None, login=None):
    filename, content = wheel(name, build)

    async def answer(request):
        expected = login and f"Basic {base64.b64encode(login.encode()).decode()}"
        if expected and request.headers.get("Authorization") != expected:
            return web.Response(status=401)
        if request.path == f"/simple/{name}/":
            link = f'<a href="{filename}">{filename}</a>'
            return web.Response(text=link, content_type="text/html")
        if request.path.endswith(filename):
            return web.Response(body=content)
        return web.Response(status=404)

    server = Proxy(prefix="/simple", tls=tls)
    server.fault = answer
    return server
