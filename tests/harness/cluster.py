"""A real one-node Kubernetes cluster, in namespaces of its own. It ends when this process does.

One virtual cable joins it to this machine, and it has no route to anywhere else. Nothing in it enforces a
NetworkPolicy, resolves names or serves a Service's address, apart from the API server's own.
"""

import contextlib
import json
import os
import re
import secrets
import shutil
import signal
import ssl
import subprocess
import tarfile
import tempfile
from pathlib import Path

import httpx

from .service import ROOT, docker
from .waiting import until

PATH = f"{os.environ['PATH']}:{ROOT}/target/kubernetes/bin:/usr/sbin"
PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kubectl", "helm")
PROGRAMS += ("containerd", "ctr", "ip", "nsenter", "openssl", "docker", "docker-registry", "/usr/lib/cni/ptp")
NODE = "node"
CGROUPS = Path("/sys/fs/cgroup")
# The first address among the services' is the API server's.
SERVICES, API_SERVER = "198.19.255.0/24", "198.19.255.1"


def missing():
    """What this machine lacks to run a cluster."""
    return [name for name in PROGRAMS if not shutil.which(name, path=PATH)] + ["root"] * (os.geteuid() != 0)


def run(*command, check=True, seconds=300, **options):
    options = {"env": os.environ | {"PATH": PATH}, "capture_output": True, "text": True, **options}
    done = subprocess.run(list(map(str, command)), timeout=seconds, **options)
    assert done.returncode == 0 or not check, f"{command}: {done.stdout}{done.stderr}"
    return done


@contextlib.contextmanager
def image_of(program, *arguments):
    """A Docker image that holds one program of this machine and its libraries, for the length of the block."""
    name, inside = f"tallybox-test-{secrets.token_hex(6)}:1", f"/usr/bin/{Path(program).name}"
    with tempfile.NamedTemporaryFile() as file:
        with tarfile.open(file.name, "w", dereference=True) as archive:
            archive.add(program, inside)
            for library in re.findall(r"/\S+", run("ldd", program).stdout):
                archive.add(library)
        docker("import", "--change", f"ENTRYPOINT {json.dumps([inside, *arguments])}", file.name, name)
    try:
        yield name
    finally:
        docker("rmi", name)


class Cluster:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="tallybox-cluster-"))
        self.kubeconfig = self.folder / "kubeconfig"
        self.programs = {}

    def __enter__(self):
        # Its first process adopts orphans, and all end with it when its input closes.
        namespaces = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
        self.holder = subprocess.Popen([*namespaces, "bash", "-c", "echo; cat; exit"], stdin=-1, stdout=-1)
        try:
            self.holder.stdout.readline()
            self.init = child_of(self.holder.pid)
            self._make_machine()
            self._start_control_plane()
            self._start_node()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        containers = [path.name for path in Path(f"/proc/{self.init}/root/run/containerd").glob("*.task/k8s.io/*")]
        self.holder.stdin.close()
        for process in (*self.programs.values(), self.holder):
            process.wait()
        # With cgroup v1, each controller has a tree of its own.
        for tree in (CGROUPS, *CGROUPS.iterdir()):
            for container in containers:
                with contextlib.suppress(OSError):
                    (tree / "k8s.io" / container).rmdir()
        shutil.rmtree(self.folder)

    @property
    def inside(self):
        """What goes before a command that is to run on the node."""
        return ["nsenter", f"--target={self.init}", "--net", "--mount", "--uts", "--pid", f"--wdns={self.folder}"]

    def on_node(self, script):
        return run(*self.inside, "bash", "-ec", script).stdout

    def start(self, program, *arguments):
        with open(self.folder / f"{program}.log", "a") as log:
            command = [*self.inside, program, *map(str, arguments)]
            self.programs[program] = subprocess.Popen(command, env={"PATH": PATH}, stdout=log, stderr=log)

    def pid_of(self, program):
        return child_of(self.programs[program].pid)

    def kill(self, program):
        os.kill(self.pid_of(program), signal.SIGKILL)
        self.programs[program].wait()

    def _make_machine(self):
        # The link's name claims its number, and so its addresses. They are of the range for tests of networks.
        cable = ("type", "veth", "peer", "name", "eth0", "netns", self.init)
        number = next(
            n for n in range(250) if run("ip", "link", "add", f"tallybox{n}", *cable, check=False).returncode == 0
        )
        self.link, self.pod_addresses = f"tallybox{number}", f"198.19.{number}.0/24"
        self.host_address, self.node_address = f"198.18.{number}.1", f"198.18.{number}.2"
        run("ip", "address", "add", f"{self.host_address}/24", "dev", self.link)
        run("ip", "link", "set", self.link, "up")
        self.on_node(f"""
            hostname {NODE}
            ip address add {self.node_address}/24 dev eth0 && ip link set eth0 up
            ip address add {API_SERVER}/32 dev lo && ip link set lo up
            mkdir -p /var/lib/kubelet /var/lib/cni
            for folder in /run /var/log /var/lib/kubelet /var/lib/cni; do mount -t tmpfs tmpfs $folder; done
            mount --make-rshared /var/lib/kubelet && mount --make-rshared /run
            # The kubelet would change some of these for the whole machine, so it gets copies.
            for name in vm kernel; do
                cp -r /proc/sys/$name /run 2>/dev/null || true
                mount --bind /run/$name /proc/sys/$name
            done
            printf '%s\\n' "127.0.0.1 localhost" "{self.node_address} {NODE}" >hosts && mount --bind hosts /etc/hosts
            openssl ecparam -name prime256v1 -genkey -noout -out accounts.key
        """)
        run("ip", "route", "add", self.pod_addresses, "via", self.node_address)

    def _start_control_plane(self):
        token = secrets.token_hex(16)
        (self.folder / "tokens.csv").write_text(f"{token},tests,1,system:masters\n")
        self.write_kubeconfig(self.kubeconfig, token)
        self.start("etcd", "--data-dir=/run/etcd")
        self.start_api_server()
        trust = ssl.create_default_context(cafile=self.folder / "apiserver.crt")
        options = {"headers": {"Authorization": f"Bearer {token}"}, "verify": trust, "trust_env": False, "timeout": 60}
        self.http = httpx.Client(base_url=f"https://{self.node_address}", **options)
        alone = (f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0")
        self.start("kube-scheduler", *alone)
        controllers = "deployment,replicaset,endpointslice,disruption,namespace,resourcequota,serviceaccount"
        controllers += ",root-ca-cert-publisher,garbagecollector,nodelifecycle"
        self.start("kube-controller-manager", *alone, f"--controllers={controllers}", "--root-ca-file=apiserver.crt")

    def write_kubeconfig(self, path, token):
        server = {"server": f"https://{self.node_address}", "certificate-authority": f"{self.folder}/apiserver.crt"}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "tests",
            "contexts": [{"name": "tests", "context": {"cluster": "tests", "user": "tests"}}],
            "clusters": [{"name": "tests", "cluster": server}],
            "users": [{"name": "tests", "user": {"token": token}}],
        }
        path.write_text(json.dumps(config))
        path.chmod(0o600)
        return path

    def start_api_server(self):
        self.start(
            "kube-apiserver",
            *("--etcd-servers=http://127.0.0.1:2379", "--cert-dir=.", "--secure-port=443"),
            *(f"--advertise-address={self.node_address}", f"--service-cluster-ip-range={SERVICES}"),
            *("--token-auth-file=tokens.csv", "--authorization-mode=RBAC", "--service-account-issuer=tests"),
            *("--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key"),
        )
        self._until_success("get", "--raw=/readyz")

    def _start_node(self):
        ranges = {"type": "host-local", "subnet": self.pod_addresses, "routes": [{"dst": "198.18.0.0/15"}]}
        network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": ranges}]}
        (self.folder / "pods.conflist").write_text(json.dumps(network))
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "address": self.node_address,
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "failSwapOn": False,
            "makeIPTablesUtilChains": False,
            "resolvConf": "",
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "1Mi"},
            "oomScoreAdj": 0,
        }
        (self.folder / "kubelet.yaml").write_text(json.dumps(kubelet))
        with image_of(shutil.which("sleep"), "infinity") as pause:
            (self.folder / "containerd.toml").write_text(f"""
                version = 2
                root = "/run/images"
                [plugins."io.containerd.grpc.v1.cri"]
                sandbox_image = "{pause}"
                restrict_oom_score_adj = true
                disable_hugetlb_controller = true
                [plugins."io.containerd.grpc.v1.cri".cni]
                bin_dir = "/usr/lib/cni"
                conf_dir = "{self.folder}"
                [plugins."io.containerd.grpc.v1.cri".containerd.runtimes]
                runc.runtime_type = "io.containerd.runc.v2"
                second.runtime_type = "io.containerd.runc.v2"
            """)
            self.start("containerd", "--config=containerd.toml")
            self.load(pause)
        self._start_kubelet()

    def _start_kubelet(self, *options):
        own = (f"--kubeconfig={self.kubeconfig}", "--config=kubelet.yaml", f"--node-ip={self.node_address}")
        self.start("kubelet", *own, *options)
        self._until_success("wait", "--for=condition=Ready", f"node/{NODE}")

    def restart_kubelet(self, *options):
        self.kill("kubelet")
        self._start_kubelet(*options)
        # The node still counts as ready from before.
        self._until_success("get", f"--raw=/api/v1/nodes/{NODE}/proxy/healthz")

    def load(self, *images):
        """Copies images from the Docker engine to the node."""
        with subprocess.Popen(["docker", "save", *images], stdout=subprocess.PIPE) as saving:
            run(*self.inside, "ctr", "--namespace=k8s.io", "images", "import", "-", stdin=saving.stdout)

    def _until_success(self, *arguments):
        def succeeds():
            for name, process in self.programs.items():
                assert process.poll() is None, (self.folder / f"{name}.log").read_text()[-3000:]
            return self.kubectl(*arguments, check=False).returncode == 0

        until(succeeds, f"kubectl {' '.join(arguments)}", 180, pause=0.5)

    def kubectl(self, *arguments, **options):
        own = (f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder}/cache")
        return run("kubectl", *own, *arguments, **options)

    def helm(self, *arguments, **options):
        env = {"HOME": str(self.folder), "PATH": PATH}
        return run("helm", f"--kubeconfig={self.kubeconfig}", *arguments, env=env, **options)

    def get(self, namespace, kind, *options):
        return json.loads(self.kubectl("get", kind, f"--namespace={namespace}", "--output=json", *options).stdout)

    def pods(self, namespace, selector=""):
        """Tests poll this, and each run of kubectl takes as much CPU as a job."""
        reply = self.http.get(f"/api/v1/namespaces/{namespace}/pods", params={"labelSelector": selector})
        return reply.raise_for_status().json()["items"]

    def create(self, namespace, api_version, kind, name, labels=None, **fields):
        metadata = {"name": name, "namespace": namespace, "labels": labels}
        manifest = {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}
        self.kubectl("create", "--filename=-", input=json.dumps(manifest))

    def new_namespace(self):
        """One that admits only pods which meet the `restricted` standard."""
        name = f"test-{secrets.token_hex(4)}"
        self.create(None, "v1", "Namespace", name, labels={"pod-security.kubernetes.io/enforce": "restricted"})
        account = f"/api/v1/namespaces/{name}/serviceaccounts/default"
        until(lambda: self.http.get(account).is_success, "the namespace's service account", 180)
        return name

    def settings(self, namespace, image):
        """For a service on this machine that runs its sandboxes here."""
        return {
            "TALLYBOX_BACKEND": "kubernetes",
            "KUBECONFIG": self.kubeconfig,
            "TALLYBOX_KUBERNETES_NAMESPACE": namespace,
            "PYTHON_SANDBOX_IMAGE": image,
            # The node has few CPUs to set aside.
            "TALLYBOX_KUBERNETES_CPU_REQUEST": 0.01,
        }


def child_of(pid):
    return int(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0])


def tag_of(record):
    """The name on the Docker engine of the image that a job ran in."""
    return json.loads(docker("image", "inspect", record["environment"]["image"]))[0]["RepoTags"][0]
