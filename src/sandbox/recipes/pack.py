"""Packs the running Python into a root file system, for hosts that cannot pull an image.

`describe` prints the interpreter's identity as JSON. `tar` writes the file system to standard output, for
`docker import` or, unpacked, as bubblewrap's root. Python moves to /usr/local, so no host path shows in `sys.path` or a
traceback. Entries are owned by root, world-readable and undated, links are relative, and nothing comes from the host's
site-packages but pip. The syntax is that of Python 3.6, so that an old interpreter gets as far as saying so.
"""

import hashlib
import importlib.util
import io
import json
import marshal
import os
import posixpath
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import tarfile
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit(f"Python 3.10 or later is needed, but {sys.executable} is {sys.version.split()[0]}")

PREFIX = "/usr/local"
VERSIONED_NAME = f"python{sys.version_info.major}.{sys.version_info.minor}"

# Tk needs a display, and would bring the X libraries with it.
LEFT_OUT_OF_STDLIB = re.compile(
    r"__pycache__|(site|dist)-packages|tests?|config-\d.*|.*\.(a|pyc)|EXTERNALLY-MANAGED|sitecustomize\.py"
    r"|idlelib|tkinter|turtledemo|turtle\.py|(_tkinter|_test|_ctypes_test|_xxtest|xx).*\.so"
)

# Binary wheels may link these without shipping them, and the C library opens the NSS ones by name.
BASELINE_LIBRARIES = (
    *("libstdc++.so.6", "libgcc_s.so.1", "libz.so.1", "libgomp.so.1", "libatomic.so.1", "libexpat.so.1"),
    *("libm.so.6", "libmvec.so.1", "libdl.so.2", "librt.so.1", "libpthread.so.0", "libutil.so.1", "libanl.so.1"),
    *("libnsl.so.1", "libcrypt.so.1", "libresolv.so.2", "libnss_dns.so.2", "libnss_files.so.2"),
)

# What commands expect to find. One that the host lacks is left out.
PROGRAMS = """
    sh bash
    [ base32 base64 basename cat chgrp chmod chown cksum comm cp csplit cut date dd df dirname du echo env expand expr
    false fmt fold head hostname id install join link ln ls md5sum mkdir mkfifo mktemp mv nice nl nohup nproc numfmt od
    paste printenv printf pwd readlink realpath rm rmdir seq sha1sum sha256sum sha512sum shuf sleep sort split stat sync
    tac tail tee test timeout touch tr true truncate tsort tty uname unexpand uniq unlink wc whoami yes
    grep egrep fgrep sed awk find xargs diff cmp patch which column setsid
    tar gzip gunzip zcat bzip2 xz zip unzip
    ps kill pgrep pkill free
""".split()  # noqa: SIM905

CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
HOST_CA_BUNDLES = (CA_BUNDLE, "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem")

ETC = {
    "passwd": "root:x:0:0:root:/tmp:/bin/sh\nnobody:x:65534:65534:nobody:/tmp:/bin/false\n",
    "group": "root:x:0:\nnobody:x:65534:\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    "hosts": "127.0.0.1 localhost\n::1 localhost\n",
    "resolv.conf": "",
}


class RootFileSystem:
    """A tar stream that makes parent folders as needed. The first entry for a path wins."""

    def __init__(self, archive: tarfile.TarFile) -> None:
        self._archive = archive
        self._written = {"/"}

    def folder(self, path: str, mode: int = 0o755) -> None:
        self._add(path, tarfile.DIRTYPE, mode)

    def file(self, path: str, content: bytes, mode: int = 0o644) -> None:
        self._add(path, tarfile.REGTYPE, mode, content=content)

    def program(self, path: str, source: Path) -> None:
        self.file(path, source.read_bytes(), 0o755)

    def link(self, path: str, target: str) -> None:
        self._add(path, tarfile.SYMTYPE, 0o777, link=posixpath.relpath(target, posixpath.dirname(path)))

    def module(self, path: str, content: bytes) -> None:
        """Adds a file of a Python package, with bytecode if it is source."""
        self.file(path, content)
        if not path.endswith(".py"):
            return
        try:
            code = compile(content, path, "exec", dont_inherit=True, optimize=0)
        except (SyntaxError, ValueError):
            return
        # Unchecked hash-based bytecode (PEP 552) stays valid whatever dates the files get when they are unpacked.
        header = importlib.util.MAGIC_NUMBER + (1).to_bytes(4, "little") + importlib.util.source_hash(content)
        self.file(importlib.util.cache_from_source(path, optimization=""), header + marshal.dumps(code))

    def _add(self, path: str, kind: bytes, mode: int, content: bytes = b"", link: str = "") -> None:
        if path in self._written:
            return
        self._written.add(path)
        self.folder(posixpath.dirname(path))
        entry = tarfile.TarInfo(path.lstrip("/"))
        entry.type, entry.mode, entry.size, entry.linkname = kind, mode, len(content), link
        self._archive.addfile(entry, io.BytesIO(content))


def base_executable() -> Path:
    """The real interpreter, also when this one belongs to a virtual environment."""
    installed = Path(sys.base_exec_prefix, "bin", VERSIONED_NAME + getattr(sys, "abiflags", ""))
    return (installed if sys.prefix != sys.base_prefix and installed.exists() else Path(sys.executable)).resolve()


def describe() -> dict[str, str]:
    executable = base_executable()
    shared_library = Path(sys.base_prefix, "lib", sysconfig.get_config_var("INSTSONAME") or "none")
    identity = [sys.version]
    for path in (executable, shared_library, Path(sysconfig.get_path("stdlib"), "os.py")):
        if path.exists():
            status = path.stat()
            identity.append(f"{path.resolve()} {status.st_size} {status.st_mtime_ns}")
    return {
        "executable": str(executable),
        "version": sys.version.split()[0],
        "fingerprint": hashlib.sha256(os.fsencode("\n".join(identity))).hexdigest()[:12],
    }


def files_below(top: Path, left_out: Callable[[str], object]) -> Iterator[tuple[str, Path]]:
    """Each file's relative name and path, in a fixed order. Links to files count as files."""
    for folder, folders, names in os.walk(top):
        folders[:] = sorted(name for name in folders if not left_out(name))
        for name in sorted(names):
            path = Path(folder, name)
            if not left_out(name) and path.is_file():
                yield path.relative_to(top).as_posix(), path


def add_python(root: RootFileSystem) -> list[Path]:
    """Adds the interpreter and the standard library, and returns the native files among them."""
    executable = base_executable()
    root.program(f"{PREFIX}/bin/{VERSIONED_NAME}", executable)
    for alias in ("python3", "python"):
        root.link(f"{PREFIX}/bin/{alias}", f"{PREFIX}/bin/{VERSIONED_NAME}")

    native = [executable]
    for stdlib in dict.fromkeys(Path(sysconfig.get_path(name)) for name in ("stdlib", "platstdlib")):
        target = f"{PREFIX}/{sys.platlibdir}/{stdlib.name}"
        root.folder(f"{target}/lib-dynload")
        for name, path in files_below(stdlib, LEFT_OUT_OF_STDLIB.fullmatch):
            content = path.read_bytes()
            if name.startswith(("_sysconfig", "build-details")) and sys.base_prefix not in ("/", "/usr"):
                content = content.replace(os.fsencode(sys.base_prefix), PREFIX.encode())
            root.module(f"{target}/{name}", content)
            if name.endswith(".so"):
                native.append(path)
    return native


def pip_files() -> Iterator[tuple[str, bytes]]:
    """The files of ensurepip's pip, else of the installed one, else nothing."""
    for folder in (sysconfig.get_config_var("WHEEL_PKG_DIR"), Path(sysconfig.get_path("stdlib"), "ensurepip/_bundled")):
        for wheel in sorted(Path(folder).glob("pip-*.whl"), reverse=True) if folder else ():
            with zipfile.ZipFile(wheel) as archive:
                yield from ((entry.filename, archive.read(entry)) for entry in archive.infolist() if not entry.is_dir())
            return
    spec = importlib.util.find_spec("pip")
    if spec and spec.origin:
        package = Path(spec.origin).parent
        for top in (package, *package.parent.glob("pip-[0-9]*-info")):
            for name, path in files_below(top, "__pycache__".__eq__):
                yield f"{top.name}/{name}", path.read_bytes()


def add_pip(root: RootFileSystem) -> None:
    # Distributions rename site-packages, so ask this Python where it will look.
    packages = min(site.getsitepackages([PREFIX]), key=len)
    root.folder(packages)
    for name, content in pip_files():
        if not name.endswith(".exe"):
            root.module(f"{packages}/{name}", content)


def linked_libraries(binaries: Iterable[Path]) -> dict[str, Path]:
    """What the binaries load, by the name that they ask for. The loader's name is an absolute path."""
    found: dict[str, Path] = {}
    for binary in binaries:
        # A static program makes ldd fail, and needs nothing.
        listing = subprocess.run(["ldd", binary], capture_output=True, text=True, timeout=60).stdout
        for name, path in re.findall(r"^\s+(?:(\S+) => )?(/.*) \(0x[0-9a-f]+\)$", listing, re.MULTILINE):
            found.setdefault(name or path, Path(path))
    return found


def add_libraries(root: RootFileSystem, binaries: list[Path]) -> None:
    libraries = linked_libraries(binaries)
    # The image has no ld.so.cache, but a loader always searches the folder of its own C library.
    folder = libraries["libc.so.6"].parent if "libc.so.6" in libraries else Path("/usr/lib")
    places = (folder, Path(sys.base_prefix, "lib"))  # The later wins: conda has its own, newer C++ library.
    baseline = {name: place / name for place in places for name in BASELINE_LIBRARIES if (place / name).exists()}
    for name, path in sorted({**linked_libraries(baseline.values()), **baseline, **libraries}.items()):
        # Some builds ask for `$ORIGIN/../lib/libpython…`, which moves with the interpreter.
        moved = name.replace(sys.base_prefix + "/", PREFIX + "/", 1) if "libpython" in name else name
        content = path.read_bytes()
        if name.startswith("libcrypto") and len(sys.base_prefix) > len("/usr"):
            # conda writes its own folder into OpenSSL. Leading slashes keep the string's length, and so every offset.
            own = os.fsencode(f"{sys.base_prefix}/ssl")
            content = content.replace(own, b"/etc/ssl".rjust(len(own), b"/"))
        root.file(posixpath.normpath(folder / moved), content, 0o755)


def add_programs(root: RootFileSystem) -> list[Path]:
    """Adds a shell and everyday programs, and returns them."""
    root.link("/bin", "/usr/bin")
    added: dict[Path, str] = {}
    for name in PROGRAMS:
        found = shutil.which(name, path="/usr/bin:/bin")
        if not found:
            continue
        source, path = Path(found).resolve(), f"/usr/bin/{name}"
        if source in added:  # BusyBox and its kind are one file under many names.
            root.link(path, added[source])
        else:
            root.program(path, source)
            added[source] = path
    return list(added)


def add_certificates(root: RootFileSystem) -> None:
    bundle = next(filter(os.path.isfile, (*HOST_CA_BUNDLES, f"{sys.base_prefix}/ssl/cacert.pem")), None)
    if bundle:
        root.file(CA_BUNDLE, Path(bundle).read_bytes())
        # OpenSSL's default file depends on who built it.
        for default in ("/etc/ssl/cert.pem", "/usr/lib/ssl/cert.pem", "/etc/pki/tls/cert.pem"):
            root.link(default, CA_BUNDLE)


def add_system(root: RootFileSystem) -> None:
    root.folder("/tmp", 0o1777)
    for mount_point in ("/workspace", "/proc", "/sys", "/dev", "/opt/env"):
        root.folder(mount_point)
    for name, text in ETC.items():
        root.file(f"/etc/{name}", text.encode())
    for locale in ("/usr/lib/locale/C.utf8", "/usr/lib/locale/C.UTF-8"):
        for name, path in files_below(Path(locale), lambda _: False):
            root.file(f"{locale}/{name}", path.read_bytes())
    zones = next(filter(os.path.isdir, ("/usr/share/zoneinfo", f"{sys.base_prefix}/share/zoneinfo")), None)
    if zones:
        root.link(f"{PREFIX}/share/zoneinfo", "/usr/share/zoneinfo")  # Where conda's Python looks.
        # `localtime` leads to the host's own zone.
        for name, path in files_below(Path(zones), {"posix", "right", "localtime"}.__contains__):
            root.file(f"/usr/share/zoneinfo/{name}", path.read_bytes())


def write_tar() -> None:
    if sys.platform != "linux":
        sys.exit(f"only a Linux host's Python can be packed into an image, and this is {sys.platform}")
    if not shutil.which("ldd"):
        sys.exit("ldd is needed to find the libraries that Python links, and it is not on PATH")
    executable = base_executable()
    if sys.prefix != sys.base_prefix and str(executable) != sys.executable:
        os.execv(executable, [str(executable), *sys.orig_argv[1:]])
    warnings.simplefilter("ignore")  # Compiling other people's source may warn.
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|", format=tarfile.GNU_FORMAT) as archive:
        root = RootFileSystem(archive)
        add_system(root)
        add_certificates(root)
        add_libraries(root, add_python(root) + add_programs(root))
        add_pip(root)


def main(arguments: list[str]) -> None:
    try:
        if arguments == ["describe"]:
            print(json.dumps(describe()))
        elif arguments == ["tar"]:
            write_tar()
        else:
            sys.exit("usage: pack.py describe | tar")
    except (OSError, subprocess.SubprocessError, zipfile.BadZipFile) as error:
        sys.exit(f"cannot pack {sys.executable}: {error}")


if __name__ == "__main__":
    main(sys.argv[1:])
