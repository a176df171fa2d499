"""A package index on loopback, holding packages that exist nowhere else."""

import base64
import io
import ssl
import zipfile
import zlib
from collections import Counter

import trustme
from aiohttp import web

from tests.support.proxy import Proxy

_WHEEL = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def wheel(name, build, version="1.0", *, padding=0):
    """The file name and bytes of a wheel whose one module has `BUILD == build`."""
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}/__init__.py": f"BUILD = {build!r}\n__version__ = {version!r}\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{name}/padding": bytes(padding),
        f"{info}/WHEEL": _WHEEL,
        f"{info}/RECORD": "",
    }
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return f"{name}-{version}-py3-none-any.whl", content.getvalue()


def source_package(folder, name, backend):
    """Writes a package whose build runs the code `backend`, and needs no index."""
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    with zipfile.ZipFile(folder / f"{name}-1.0.zip", "w") as archive:
        archive.writestr(f"{name}-1.0/pyproject.toml", system)
        code = f"def get_requires_for_build_wheel(config_settings=None):\n    {backend}\n"
        archive.writestr(f"{name}-1.0/backend.py", code)


def server_tls(authority=None):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    (authority or trustme.CA()).issue_cert("127.0.0.1").configure_cert(context)
    return context


def pip_index(name, build, *, tls=None, login=None, padding=0, others=()):
    """`others` names further packages. Like most indexes, it gives each file an ETag."""
    wheels = {name: wheel(name, build, padding=padding)} | {n: wheel(n, build) for n in others}

    async def answer(request):
        expected = login and f"Basic {base64.b64encode(login.encode()).decode()}"
        if expected and request.headers.get("Authorization") != expected:
            return web.Response(status=401)
        package, _, wanted = request.path.removeprefix("/simple/").partition("/")
        if package not in wheels:
            return web.Response(status=404)
        filename, content = wheels[package]
        if not wanted:
            link = f'<a href="{filename}">{filename}</a>'
            return web.Response(text=link, content_type="text/html")
        tag = f'"{zlib.crc32(content)}"'
        if request.headers.get("If-None-Match") == tag:
            return web.Response(status=304, headers={"ETag": tag})
        server.downloads[package] += len(content)
        return web.Response(body=content, headers={"ETag": tag})

    server = Proxy(prefix="/simple", tls=tls)
    server.fault, server.downloads = answer, Counter()
    return server
