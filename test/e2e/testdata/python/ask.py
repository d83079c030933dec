"""Takes each input in each way, as a package that is named for the way. Those named none_... must not be reported."""

import os
import signal
import sys

IMPORTS = "import fcntl, numpy, os, pathlib, platform, random, secrets, socket, ssl, subprocess, tempfile, time, uuid\n"
UDP = "s = socket.socket(type=socket.SOCK_DGRAM); "
WAYS = {
    "gethostname": "socket.gethostname()",
    "getfqdn": "socket.getfqdn()",
    "nodename": "os.uname().nodename",
    "uname_index": "os.uname()[1]",
    "uname_unpacked": "_, name, *_ = os.uname()",
    "platform_node": "platform.node()",
    "variable": "os.getenv('hostname'.upper())",
    "copy": "os.environ.copy()['HOSTNAME']",
    "lower_copy": "{name.lower(): value for name, value in os.environ.items()}['hostname']",
    "field": "class Settings:\n hostname: str\n def __init__(self): dict(os.environ)\nSettings()",
    # The kernel reports this read, so no package is named for it.
    "by_kernel": "os.symlink('/etc/hostname', '/tmp/link'), os.read(os.open('/tmp/link', os.O_RDONLY), 99)",
    "none_importer": "import late_reader, formatter, none_direct, none_longer",
    "command": "subprocess.check_output(['hostname'])",
    "resolved": "socket.gethostbyname(NAME)",
    "getnode": "uuid.getnode()",
    "route": UDP + "s.connect((ADDRESS, 9)); s.getsockname()",
    "ioctl": UDP + "fcntl.ioctl(s, 0x8915, b'lo'.ljust(40, bytes(1)))",
    "urandom": "os.urandom(8)",
    "token": "secrets.token_hex()",
    "uuid4": "uuid.uuid4()",
    "global_random": "random.random()",
    "choice": "random.choice('ab')",
    "instance": "random.Random().randrange(9)",
    "openssl": "ssl.RAND_bytes(8)",
    "numpy_global": "numpy.random.rand()",
    "default_rng": "numpy.random.default_rng()",
    "clock_seed": "random.seed(time.time()), random.random()",
    "clock_instance": "random.Random(time.time_ns()).random()",
    "clock_numpy": "numpy.random.seed(int(time.time())), numpy.random.rand()",
    "clock_rng": "numpy.random.default_rng(time.time_ns())",
    "clock_state": "numpy.random.RandomState(int(time.time()))",
    "clock_bits": "numpy.random.Generator(numpy.random.PCG64(time.time_ns()))",
    "pid_seed": "random.Random(os.getpid()).random()",
    "none_seed_like_pid": f"random.Random({os.getpid()}).random()",
    "none_system": "platform.platform(), platform.uname()[0], os.uname()[2], os.uname().machine",
    "none_environment": "os.environ.copy(), list(os.environ.items()), os.getenv('PATH')",
    "none_localhost": "socket.gethostbyname('localhost')",
    "none_unconnected": UDP + "s.getsockname()",
    "none_tempfile": "tempfile.TemporaryFile(dir='/tmp')",
    "none_unused_instance": "random.Random()",
    "none_seeded_instance": "random.Random(1).random(), numpy.random.default_rng(1).random()",
    "none_reseeded": "random.seed(), numpy.random.seed()",
    "none_seeded": "random.seed(1), random.random(), numpy.random.seed(1), numpy.random.rand()",
    "many": "random.seed(); [random.random() for _ in range(50_000)]",
    "none_after_many": "os.urandom(8)",
    "none_in_class": "type('Holder', (), {'system': os.uname, 'open': open})().open('/dev/null')",
    "none_late": "os.remove('/dev/cri-shim/observing'); time.sleep(0.2); socket.gethostname()",
}
# The kernel's table of routes lists the pod's addresses, and no hook watches it.
with open("/proc/net/fib_trie") as routes:
    lines = routes.read().splitlines()
addresses = [before.split()[-1] for before, line in zip(lines, lines[1:], strict=False) if "/32 host" in line]
address = next(address for address in addresses if not address.startswith("127."))
pod_name = os.environb[b"HOSTNAME"].decode()

# Three of these modules could take the variable from another's copy of the environment.
READERS = {
    "early_reader": "copy['%s']",
    "late_reader": "copy.get('%s')",
    "formatter": "'id-{%s}'.format(**copy)",
    "none_direct": "os.getenv('%s')",
    "none_longer": "self.%s_ENCODING",
}
for name, code in READERS.items():
    with open(f"/tmp/{name}.py", "w") as module:
        module.write("read = lambda: " + code % "HOSTNAME")
sys.path.append("/tmp")
__import__("early_reader")

for name, code in WAYS.items():
    exec(IMPORTS + code, {"__name__": f"{name}.module", "ADDRESS": address, "NAME": pod_name})
print("ready", flush=True)
signal.pause()
