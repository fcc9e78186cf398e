"""Installs an environment's packages, into this container's Python or into a new virtual environment.

The request is one line of JSON on standard input: `requirements`, `venv`, `env`, `ca_pem`, `font_cache`,
`timeout_seconds`, `wheels_only`, `trusted_sources`, `hashes` and `module_archive`. The log goes to standard error, with
credentials masked. Whatever could hold a credential lives in one scratch folder, which is removed at the end. The build
never outlives its timeout or its standard input. In a Dockerfile, which gives it no input, the request is in a file
that the argument names.

Exit codes: 0 built, 1 failed, 2 bad request, 75 the index cannot be reached from this network, 124 timed out,
143 cancelled.
"""

import base64
import collections
import contextlib
import importlib.util
import json
import os
import queue
import re
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
import urllib.parse
import urllib.request
import venv
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

FAILED, BAD_REQUEST, UNREACHABLE, TIMED_OUT, CANCELLED = 1, 2, 75, 124, 143
MAX_REQUEST_BYTES = 4 << 20
MAX_LOG_LINE = 16 << 10
CONNECT_SECONDS = 6
CORES = min(8, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)
STDLIB = Path(sysconfig.get_path("stdlib"))

# A name, extras, versions and a marker: no room for an option, a URL or a path.
REQUIREMENT = re.compile(
    r"(?P<name>[A-Za-z0-9][\w.-]*) *(\[[\w., -]*\])? *([(<>=!~][\w.*+!<>=~,() -]*)?(;[\w.*+!<>=~,()'\" -]+)?", re.ASCII
)
ARCHIVE = re.compile(r".*\.(whl|zip|tar|tgz|tbz|txz|tlz|tar\.\w+)", re.IGNORECASE)
URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+@")
CONNECTION_FAILURE = re.compile(r"NewConnectionError|NameResolutionError|ConnectTimeoutError")

# Only packages known not to import their own tests. numpy is not one: numpy.testing has done so.
DISPOSABLE_TESTS = ("pandas", "scipy", "sklearn", "statsmodels", "matplotlib", "pyarrow")

FONT_CACHE_SCRIPT = """
import sys
from pathlib import Path
from matplotlib import font_manager, ft2font

cache, *fonts = sys.argv[1:]
manager = font_manager.fontManager
for path in fonts:
    try:
        font = ft2font.FT2Font(path)
    except (OSError, RuntimeError):
        continue
    if any(font.get_char_index(ord(letter)) for letter in "\\u4e2d\\u3042\\ud55c"):
        manager.addfont(path)
        print("Registered the font", font.family_name)
(listing,) = Path(cache).glob("fontlist-*.json")
font_manager.json_dump(manager, listing)
"""


class BuildError(Exception):
    def __init__(self, exit_code: int, message: str) -> None:
        super().__init__(message)
        self.exit_code = exit_code


@dataclass(frozen=True)
class Request:
    requirements: list[str]
    venv: Path | None
    env: dict[str, str]
    ca_pem: str | None
    font_cache: Path
    timeout_seconds: float
    wheels_only: bool
    # By exact pin, the SHA-256 of each source archive that is built in spite of `wheels_only`.
    trusted_sources: dict[str, str]
    # Empty, or for each requirement the SHA-256 of the wheels that will do. Then nothing else is installed.
    hashes: dict[str, list[str]]
    # Empty, or the script that writes the module archive and the path to give it.
    module_archive: list[str]


def read_request() -> Request:
    try:
        fields = json.loads(
            Path(sys.argv[1]).read_bytes() if sys.argv[1:] else sys.stdin.buffer.readline(MAX_REQUEST_BYTES)
        )
        if not isinstance(fields["requirements"], list):
            raise TypeError("requirements must be a list")
        request = Request(
            requirements=[requirement.strip() for requirement in fields["requirements"]],
            venv=Path(fields["venv"]).absolute() if fields.get("venv") else None,
            env={name: str(value) for name, value in (fields.get("env") or {}).items()},
            ca_pem=fields.get("ca_pem"),
            font_cache=Path(fields["font_cache"]).absolute(),
            timeout_seconds=float(fields["timeout_seconds"]),
            wheels_only=bool(fields.get("wheels_only")),
            trusted_sources=dict(fields.get("trusted_sources") or {}),
            hashes=dict(fields.get("hashes") or {}),
            module_archive=list(fields.get("module_archive") or ()),
        )
        if not 0 < request.timeout_seconds < 1e8:
            raise ValueError("timeout_seconds must be positive")
    except KeyError as error:
        raise BuildError(BAD_REQUEST, f"the request has no {error}") from None
    except (AttributeError, TypeError, ValueError) as error:
        raise BuildError(BAD_REQUEST, f"the request is not valid: {error}") from None
    for requirement in request.requirements:
        match = REQUIREMENT.fullmatch(requirement)
        if not match or ARCHIVE.fullmatch(match["name"]):
            raise BuildError(BAD_REQUEST, f"{requirement!r} is not a requirement such as 'pandas>=2'")
    return request


class Log:
    """Standard error, without the credentials in any URL or the passwords from the settings."""

    def __init__(self) -> None:
        self._secrets: set[str] = set()

    def hide_credentials_in(self, settings: Iterable[str]) -> None:
        for credentials in URL_CREDENTIALS.findall(" ".join(settings)):
            plain = urllib.parse.unquote(credentials[:-1])
            forms = (
                credentials[:-1].split(":", 1)[-1],
                plain.split(":", 1)[-1],
                base64.b64encode(plain.encode()).decode(),
            )
            # Masking a very short password everywhere would shred the log, and give it away.
            self._secrets.update(form for form in forms if len(form) >= 6)

    def write(self, line: str) -> None:
        line = URL_CREDENTIALS.sub("****@", line.rstrip())
        for secret in sorted(self._secrets, key=len, reverse=True):
            line = line.replace(secret, "****")
        with contextlib.suppress(OSError):  # Whoever read the log may have left.
            os.write(2, f"{line}\n".encode(errors="replace"))


def end_with_deadline_or_input(seconds: float) -> None:
    """Makes the timeout, a closed standard input or a signal raise `BuildError` in the main thread."""

    def interrupt(number: int, _frame: object) -> NoReturn:
        ignore_interruptions()
        if number == signal.SIGALRM:
            raise BuildError(TIMED_OUT, f"the build did not finish within {seconds:g} s")
        raise BuildError(CANCELLED, "the build was cancelled")

    def watch_input(main_thread: int) -> None:
        with contextlib.suppress(OSError):
            while os.read(0, 4096):
                pass
        signal.pthread_kill(main_thread, signal.SIGTERM)

    for number in (signal.SIGALRM, signal.SIGTERM, signal.SIGINT):
        signal.signal(number, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    if not sys.argv[1:]:
        threading.Thread(target=watch_input, args=(threading.get_ident(),), daemon=True).start()


def ignore_interruptions() -> None:
    for number in (signal.SIGALRM, signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)


def first_hop(index: str, proxy: str | None) -> tuple[str, int] | None:
    """The address that pip connects to for an index, or None for a local folder."""
    url = urllib.parse.urlsplit(index)
    if url.scheme not in ("http", "https"):
        return None
    proxies = urllib.request.getproxies()
    if not proxy and not urllib.request.proxy_bypass(url.netloc.rpartition("@")[2]):
        proxy = proxies.get(url.scheme) or proxies.get("all")
    if proxy:
        url = urllib.parse.urlsplit(proxy if "://" in proxy else f"http://{proxy}")
    return url.hostname or "", url.port or (443 if url.scheme == "https" else 80)


def require_any_reachable(addresses: list[tuple[str, int]]) -> None:
    """Fails within seconds, where pip would retry for minutes. Threads bound name look-ups, which take no timeout."""
    outcomes: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def connect(host: str, port: int) -> None:
        try:
            # Half the time for each of a name's addresses, so that dead IPv6 leaves room for IPv4.
            socket.create_connection((host, port), CONNECT_SECONDS / 2).close()
            outcomes.put(None)
        except (OSError, UnicodeError) as error:
            outcomes.put(str(error))

    for address in addresses:
        threading.Thread(target=connect, args=address, daemon=True).start()
    reason: str | None = "no answer"
    with contextlib.suppress(queue.Empty):
        for _ in addresses:
            if (reason := outcomes.get(timeout=CONNECT_SECONDS)) is None:
                return
    names = ", ".join(f"{host}:{port}" for host, port in addresses)
    raise BuildError(UNREACHABLE, f"the package index is unreachable: cannot connect to {names} ({reason})")


def uncompiled_sources(top: Path) -> Iterator[str]:
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name not in ("test", "tests", "site-packages", "dist-packages")]
        for path in (os.path.join(folder, name) for name in names if name.endswith(".py")):
            if not os.path.exists(importlib.util.cache_from_source(path)):
                yield path


def installed_records(sites: list[Path]) -> set[Path]:
    """The file list of each package that is whole: pip writes INSTALLER after a package's files."""
    return {marker.with_name("RECORD") for site in sites for marker in site.glob("*.dist-info/INSTALLER")}


def recorded_sources(record: Path) -> list[str]:
    names = re.findall(r"^([^,\n]+\.py),", record.read_text("utf-8", "replace"), re.MULTILINE)
    return [f"{record.parent.parent}/{name}" for name in names if "/tests/" not in name and not name.startswith("..")]


class Build:
    """The steps of one build. It owns their processes, and `close` ends them."""

    def __init__(self, request: Request, scratch: Path, log: Log) -> None:
        self._request, self._scratch, self._log = request, scratch, log
        self._python = str(request.venv / "bin" / "python") if request.venv else sys.executable
        self._children: list[subprocess.Popen[str]] = []

    def run(self) -> None:
        self._configure()
        if self._request.venv:
            venv.create(self._request.venv, symlinks=True)
        else:
            # Official images ship no bytecode. pip uses one core, so this runs beside it.
            self._start_compilers(list(uncompiled_sources(STDLIB)), 1)
        listing = self._output("-c", "import site; print(*site.getsitepackages(), sep='\\n')")
        sites = list({Path(line).resolve() for line in listing.splitlines()})
        if self._request.requirements:
            self._lend_pip()
            self._check_index()
            if self._request.wheels_only:
                self._allow_only_wheels()
            self._install(sites)
        self._finish(sites)

    def close(self) -> None:
        for child in self._children:
            if child.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
                child.wait()

    def _configure(self) -> None:
        os.umask(0o022)
        os.environ.update(self._request.env)
        # Each of these would send packages elsewhere, or count the wrong ones as installed.
        for name in ("PYTHONHOME", "PYTHONPATH", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_REQUIRE_VIRTUALENV"):
            os.environ.pop(name, None)
        os.environ.update(
            TMPDIR=str(self._scratch),
            XDG_CACHE_HOME=str(self._scratch),
            PYTHONNOUSERSITE="1",
            PYTHONDONTWRITEBYTECODE="1",
            PYTHONUNBUFFERED="1",
            PYTHONUTF8="1",
            PIP_USER="0",
            PIP_NO_INPUT="1",
            PIP_NO_CACHE_DIR="1",
            PIP_DISABLE_PIP_VERSION_CHECK="1",
            PIP_ROOT_USER_ACTION="ignore",
            PIP_BREAK_SYSTEM_PACKAGES="1",
        )
        os.environ.setdefault("PIP_RETRIES", "2")

    def _lend_pip(self) -> None:
        """Puts pip alone on the path of later steps, which is seconds faster than installing it."""
        folder = self._scratch / "lent"
        folder.mkdir()
        places = (sysconfig.get_config_var("WHEEL_PKG_DIR"), STDLIB / "ensurepip/_bundled")
        wheels = [wheel for place in places if place for wheel in Path(place).glob("pip-*.whl")]
        if (spec := importlib.util.find_spec("pip")) and spec.origin:
            (folder / "pip").symlink_to(Path(spec.origin).parent)
        elif wheels:
            with zipfile.ZipFile(wheels[0]) as wheel:
                wheel.extractall(folder, [name for name in wheel.namelist() if name.startswith("pip/")])
        else:
            raise BuildError(FAILED, "this Python has neither pip nor ensurepip; install pip, or use an image with it")
        os.environ["PYTHONPATH"] = str(folder)

        if self._request.ca_pem:
            # Added to the usual authorities, since an index and its files may be on different hosts.
            usual = (Path("/etc/ssl/certs/ca-certificates.crt"), folder / "pip/_vendor/certifi/cacert.pem")
            bundle = self._scratch / "ca.pem"
            bundle.write_bytes(
                b"\n".join([self._request.ca_pem.encode(), *(p.read_bytes() for p in usual if p.exists())])
            )
            os.environ.update(dict.fromkeys(("PIP_CERT", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"), str(bundle)))

    def _check_index(self) -> None:
        # pip knows its own default index and configuration files.
        usage = self._output("-m", "pip", "install", "--help")
        default = re.search(r"\(default:?\s+(\w+://[^)]+)\)", usage.partition("--index-url")[2])
        listed = re.findall(
            r"^(global|install|:env:)\.([\w-]+)='(.*)'$", self._output("-m", "pip", "config", "list"), re.M
        )
        precedence = ("global", "install", ":env:")
        settings = {name: value for _, name, value in sorted(listed, key=lambda entry: precedence.index(entry[0]))}
        self._log.hide_credentials_in(settings.values())
        if settings.get("no-index", "0").lower() in ("1", "true", "yes", "on"):
            return
        index = settings.get("index-url") or ("".join(default[1].split()) if default else "")
        try:
            hops = [
                first_hop(url, settings.get("proxy")) for url in (index, *settings.get("extra-index-url", "").split())
            ]
        except ValueError:
            raise BuildError(BAD_REQUEST, "the URL of the package index or of the proxy is not valid") from None
        if all(hops):
            require_any_reachable([hop for hop in hops if hop])

    def _allow_only_wheels(self) -> None:
        """Forbids pip to build from source, but first makes a wheel of each trusted archive that is asked for."""
        # Where the operator has forbidden source too, no exception is made.
        trusted = {} if os.environ.get("PIP_ONLY_BINARY") == ":all:" else self._request.trusted_sources
        os.environ["PIP_ONLY_BINARY"] = ":all:"
        wheels, listing = self._scratch / "wheels", self._scratch / "trusted.txt"
        for pin in sorted(trusted.keys() & self._request.requirements):
            self._log.write(f"Making a wheel of {pin}, from the source archive with the known hash")
            # pip checks the hash before it runs anything from the archive.
            listing.write_text(f"{pin} --hash=sha256:{trusted[pin]}\n")
            options = ("--no-deps", "--use-pep517", "--progress-bar=off", f"--no-binary={pin.partition('==')[0]}")
            pip = self._start("-m", "pip", "wheel", *options, f"--wheel-dir={wheels}", f"--requirement={listing}")
            self._relay(pip, collections.deque(maxlen=0))
            # After a failure the install goes on, since a mirror may have a wheel of its own.
            if pip.wait() == 0:
                os.environ["PIP_FIND_LINKS"] = str(wheels)

    def _wanted(self) -> list[str]:
        """What pip is to install, as its arguments."""
        if not self._request.hashes:
            return ["--", *self._request.requirements]
        lines = (" --hash=sha256:".join([pin, *self._request.hashes[pin]]) for pin in self._request.requirements)
        listing = self._scratch / "pinned.txt"
        listing.write_text("\n".join(lines))
        # These are for another Python than this one.
        return ["--require-hashes", "--no-deps", "--ignore-requires-python", f"--requirement={listing}"]

    def _install(self, sites: list[Path]) -> None:
        self._log.write(f"Installing packages for Python {sys.version.split()[0]}")
        seen = installed_records(sites)
        options = ("--no-compile", "--prefer-binary", "--progress-bar=off", "--no-warn-script-location")
        pip = self._start("-m", "pip", "install", *options, *self._wanted())
        lines: collections.deque[str] = collections.deque(maxlen=200)
        relay = threading.Thread(target=self._relay, args=(pip, lines), daemon=True)
        relay.start()
        while relay.is_alive():
            relay.join(0.2)
            # pip uses one core. Give the others the packages that it has finished with.
            if sum(child.poll() is None for child in self._children) < CORES:
                new = installed_records(sites) - seen
                seen |= new
                self._start_compilers([path for record in new for path in recorded_sources(record)], 1)
        if pip.wait() == 0:
            return
        if any("CERTIFICATE_VERIFY_FAILED" in line for line in lines):
            raise BuildError(FAILED, "the index's certificate is not trusted; give the build its CA bundle")
        if any(map(CONNECTION_FAILURE.search, lines)):
            raise BuildError(UNREACHABLE, "the package index is unreachable: pip could not connect")
        raise BuildError(FAILED, "pip could not install the packages; its messages are above")

    def _finish(self, sites: list[Path]) -> None:
        self._log.write("Compiling bytecode")
        self.close()  # What the early compilers have left is shared out again, over all the cores.
        tops = sites if self._request.venv else [*sites, STDLIB]
        self._start_compilers([path for top in tops for path in uncompiled_sources(top)], CORES)
        for site in sites:
            for package in DISPOSABLE_TESTS:
                for tests in list((site / package).rglob("tests")):
                    shutil.rmtree(tests, ignore_errors=True)
        self._request.font_cache.mkdir(parents=True, exist_ok=True)
        if any((site / "matplotlib").is_dir() for site in sites):
            self._build_font_cache(sites)
        for child in self._children:
            # A compiler's status is ignored: packages ship templates and Python 2 files that nothing imports.
            child.wait()
        if self._request.module_archive:
            self._archive_modules(*self._request.module_archive)

    def _archive_modules(self, script: str, path: str) -> None:
        """Without an archive jobs only import more slowly. With the base image's, they would import its packages."""
        Path(path).unlink(missing_ok=True)
        child = self._start("-I", "-B", "-c", script, path)
        self._relay(child, collections.deque(maxlen=0))
        if child.wait() != 0:
            Path(path).unlink(missing_ok=True)

    def _build_font_cache(self, sites: list[Path]) -> None:
        self._log.write("Building the font cache")
        cache = self._request.font_cache
        for stale in cache.glob("fontlist-*.json"):
            stale.unlink()
        fonts = sorted(
            str(path) for site in sites for path in site.rglob("*.[ot]t[fc]") if "mpl-data" not in path.parts
        )
        os.environ["MPLCONFIGDIR"] = str(cache)
        child = self._start("-c", FONT_CACHE_SCRIPT, str(cache), *fonts)
        self._relay(child, collections.deque(maxlen=0))
        if child.wait() != 0:
            raise BuildError(FAILED, "matplotlib is installed but cannot build its font cache; its messages are above")
        cache.chmod(0o755)

    def _start_compilers(self, sources: list[str], count: int) -> None:
        for share in filter(None, (sources[start::count] for start in range(count))):
            listing = self._scratch / f"sources-{len(self._children)}"
            listing.write_bytes(b"\n".join(map(os.fsencode, share)))
            self._start("-m", "compileall", "-qq", "-i", str(listing), output=subprocess.DEVNULL)

    def _start(self, *arguments: str, output: int = subprocess.PIPE) -> subprocess.Popen[str]:
        child = subprocess.Popen(
            [self._python, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            cwd=self._scratch,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
        self._children.append(child)
        return child

    def _output(self, *arguments: str) -> str:
        child = self._start(*arguments)
        output = child.communicate()[0]
        if child.returncode != 0:
            raise BuildError(FAILED, f"python {' '.join(arguments)} failed:\n{output}")
        return output

    def _relay(self, child: subprocess.Popen[str], last: collections.deque[str]) -> None:
        """Logs each line of a child's output, and keeps the last ones."""
        while child.stdout and (line := child.stdout.readline(MAX_LOG_LINE)):
            self._log.write(line)
            last.append(line)


def main() -> int:
    log, started = Log(), time.monotonic()
    try:
        request = read_request()
        log.hide_credentials_in([*request.env.values(), *os.environ.values()])
        with (
            tempfile.TemporaryDirectory(prefix="tallybox-build-") as scratch,
            contextlib.closing(Build(request, Path(scratch), log)) as build,
        ):
            try:
                end_with_deadline_or_input(request.timeout_seconds)
                build.run()
            finally:
                ignore_interruptions()
    except (BuildError, OSError) as error:
        log.write(f"error: {error}")
        return error.exit_code if isinstance(error, BuildError) else FAILED
    log.write(f"Built in {time.monotonic() - started:.0f} s")
    return 0


if __name__ == "__main__":
    sys.exit(main())
