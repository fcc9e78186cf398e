"""A package index on loopback, with one package whose only content is its version."""

import functools
import http.server
import threading
import zipfile

PACKAGE = "tallybox_sample"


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
        info = f"{PACKAGE}-{version}.dist-info"
        with zipfile.ZipFile(self.folder / f"{PACKAGE}-{version}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{PACKAGE}.py", f"VERSION = {version!r}\n")
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {PACKAGE}\nVersion: {version}\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")
