"""A package index on loopback, with one package whose only content is its version."""

import functools
import http.server
import io
import threading
import zipfile

PACKAGE = "tallybox_sample"


def wheel(name, version, modules=None):
    """`modules` maps paths to source. By default there is one module, which holds the version."""
    info = f"{name}-{version}.dist-info"
    files = (modules or {f"{name}.py": f"VERSION = {version!r}\n"}) | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return buffer.getvalue()


class PackageIndex:
    def __init__(self, folder):
        self.folder = folder / PACKAGE.replace("_", "-")
        self.folder.mkdir(parents=True)
        handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
        self.server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
        # For a service whose builds are to reach this index and no other.
        self.settings = {
            "TALLYBOX_BUILD_NETWORK": "host",
            "PIP_INDEX_URL": f"http://127.0.0.1:{self.server.server_port}/",
            "PIP_EXTRA_INDEX_URL": None,
            "PIP_PROXY": None,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()

    def publish(self, version):
        (self.folder / f"{PACKAGE}-{version}-py3-none-any.whl").write_bytes(wheel(PACKAGE, version))
