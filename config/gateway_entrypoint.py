"""Has NeMo Gym's launcher run a server's workers behind session-gateway.

Put this file beside the server's app.py. In the server's Gym config, set `entrypoint: gateway_entrypoint.py` and
`num_workers`. An optional `session_gateway` section there takes these keys:

    app: gsm8k_app.py         the server's own entrypoint, if it is not app.py
    preset: nemo-gym-env-id   in place of the preset for this kind of server
    attach: true              let Gym run its own workers, and attach to them
    per_session: true         give each session a process of its own; num_workers then does not count
    preload: true             import the server once, and fork each worker
    recover: true             rebuild a session whose worker died, by replaying its calls

A gateway.yaml in the same directory can add settings; give any paths in it in full.

This process runs the gateway, and starts it again if it is killed. Gym may kill this process without warning, so a
forked guardian waits for its end, whatever the cause, and then stops all that it started.
"""

import contextlib
import fcntl
import glob
import importlib.util
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time

import yaml

PRESET_OF_KIND = {
    "resources_servers": "nemo-gym-resources",
    "responses_api_agents": "nemo-gym-agent",
    "environment_servers": "nemo-gym-environment",
}
PRESET_OF_RESOURCES_SERVER = {
    "toolsandbox": "nemo-gym-env-id",
    "aviary": "nemo-gym-env-id",
    "genrm_compare": "nemo-gym-grouped",
    "critpt": "nemo-gym-batched",
}
OPTIONS = ("app", "preset", "attach", "per_session", "preload", "recover")
SOCKET_DIR_VARIABLE = "NEMO_GYM_SESSION_SOCKET_DIR"
MARK_VARIABLE = "SESSION_GATEWAY_ENTRYPOINT"
START_TIMEOUT_S = 300
# A gateway that dies this often within a minute is not started again.
MAX_DEATHS = 10

gym = yaml.safe_load(os.environ["NEMO_GYM_CONFIG_DICT"])
name = os.environ["NEMO_GYM_CONFIG_PATH"]
kind, by_name = next(iter(gym[name].items()))
folder, server = next(iter(by_name.items()))
options = server.pop("session_gateway", None) or {}
app = options.get("app", "app.py")
stopping = False


def fail(message):
    sys.exit(f"{name}: {message}")


def say(message):
    with contextlib.suppress(OSError):
        print(message, file=sys.stderr, flush=True)


def app_environment(global_changes=None, **changes):
    """The environment in which the app finds the config that it would have had without this file."""
    own = {kind: {folder: {**server, "entrypoint": app, **changes}}}
    config = {**gym, name: {**gym[name], **own}, **(global_changes or {})}
    return {**os.environ, "NEMO_GYM_CONFIG_DICT": yaml.safe_dump(config, sort_keys=False)}


def become_the_app(**changes):
    os.execve(sys.executable, [sys.executable, app], app_environment(**changes))


def may_refuse_several_workers():
    """Whether this Gym, or this server, has the check at all. Asking the server costs one more start."""
    package = importlib.util.find_spec("nemo_gym")
    folders = [os.path.dirname(app) or ".", *(package and package.submodule_search_locations or [])]
    for pattern in ("*.py", "*/*.py"):
        for path in (path for each in folders for path in glob.glob(os.path.join(glob.escape(each), pattern))):
            with contextlib.suppress(OSError), open(path, "rb") as file:
                if b"def multiple_workers_" + b"unsupported_reason" in file.read():
                    return True
    return False


def own_ports():
    """This server's share of Gym's port range. Other servers have ports that they may not have opened yet."""
    servers = [
        (key, each)
        for key, kinds in gym.items()
        if isinstance(kinds, dict)
        for named in kinds.values()
        if isinstance(named, dict)
        for each in named.values()
        if isinstance(each, dict) and "entrypoint" in each
    ]
    taken = {each.get("port") for _, each in servers} | {(gym.get("head_server") or {}).get("port")}
    low, high = gym.get("port_range_low", 10_001), gym.get("port_range_high", 20_000)
    free = [port for port in range(low, high + 1) if port not in taken]
    sharing = [key for key, each in servers if key == name or each["entrypoint"] == server.get("entrypoint")] or [name]
    size = len(free) // len(sharing)
    if size == 0:
        fail("port_range_low and port_range_high leave no port for its workers")
    return free[sharing.index(name) * size :][:size]


def as_ranges(ports):
    known = set(ports)
    firsts = [port for port in ports if port - 1 not in known]
    lasts = [port for port in ports if port + 1 not in known]
    return [f"{first}-{last}" for first, last in zip(firsts, lasts)]


def feeds_batches():
    """Whether this is the agent of a server that scores the verifies of different rollouts together."""
    resources = gym.get((server.get("resources_server") or {}).get("name")) or {}
    return any(
        (each.get("session_gateway") or {}).get("preset", PRESET_OF_RESOURCES_SERVER.get(its_folder)) == "nemo-gym-batched"
        for its_folder, each in (resources.get("resources_servers") or {}).items()
    )


def own_settings():
    """The gateway.yaml beside this file, with the switches of the session_gateway section laid over it."""
    config = {}
    if os.path.exists("gateway.yaml"):
        with open("gateway.yaml", "rb") as file:
            config = yaml.safe_load(file) or {}
    workers, sessions = config.get("workers") or {}, config.get("sessions") or {}
    workers.update({key: options[key] for key in ("per_session", "preload") if key in options})
    if options.get("recover"):
        sessions["recover"] = "replay"
    elif "recover" in options:
        sessions.pop("recover", None)
    return {**config, "workers": workers, "sessions": sessions}


def gateway_config(config, directory, socket_dir):
    workers, sessions = config["workers"], config["sessions"]
    if socket_dir:
        workers = {**workers, "socket_dir": socket_dir}
    else:
        command = [word.replace("${", "$${") for word in (sys.executable, os.path.abspath(__file__), "{port}")]
        # Gym sends SIGKILL one second after SIGINT.
        usual = {"stop_timeout": 0.5}
        if not workers.get("per_session"):
            usual["count"] = server.get("num_workers") or 1
        if workers.get("preload"):
            command.append("preloaded")
        else:
            usual["port_range"] = as_ranges(own_ports())
        workers = {**usual, **workers, "command": command, "cwd": os.getcwd().replace("${", "$${")}
    special = PRESET_OF_RESOURCES_SERVER.get(folder) if kind == "resources_servers" else None
    preset = options.get("preset") or sessions.get("preset") or special or PRESET_OF_KIND.get(kind, "none")
    host = server["host"]
    return {
        "runtime_dir": os.path.join(directory, "run"),
        "stop_timeout": 0.2,
        **config,
        "listen": f"[{host}]:{server['port']}" if ":" in host else f"{host}:{server['port']}",
        "workers": workers,
        "sessions": {**sessions, "preset": preset},
    }


def take_directory():
    """Gives a directory named after the server, which stays for a look afterwards, and the open lock on it."""
    parent = os.path.join(tempfile.gettempdir(), f"session-gateway-{os.getuid()}")
    os.makedirs(parent, mode=0o700, exist_ok=True)
    if os.path.islink(parent) or os.stat(parent).st_uid != os.getuid():
        fail(f"{parent} belongs to another user. Remove it, or set TMPDIR")
    # A socket's path has about 100 bytes, so a long name is cut short.
    short = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:48]
    for suffix in ("", *(f"-{number}" for number in range(2, 1000))):
        directory = os.path.join(parent, short + suffix)
        os.makedirs(directory, exist_ok=True)
        lock = os.open(directory, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return directory, lock
        except BlockingIOError:
            # Another Gym runs a server of this name.
            os.close(lock)
    fail(f"all its directories in {parent} are in use")


def stop_gateway(program, path):
    if os.path.exists(path):
        with contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.run([program, "stop", "-c", path], stdin=subprocess.DEVNULL, capture_output=True, timeout=60)


def is_running(group):
    try:
        os.killpg(group, 0)
        return True
    except OSError:
        return False


def end_groups(groups):
    for number in (signal.SIGTERM, signal.SIGKILL):
        for group in groups:
            with contextlib.suppress(OSError):
                os.killpg(group, number)
        deadline = time.monotonic() + 5
        while any(map(is_running, groups)) and time.monotonic() < deadline:
            time.sleep(0.02)


class Guardian:
    """A process that ends whatever this one has started, as soon as this one is gone."""

    def __init__(self, program, path):
        reader, self.writer = os.pipe()
        self.pid = os.fork()
        if self.pid:
            os.close(reader)
            return
        try:
            os.setsid()
            os.close(self.writer)
            for number in (0, 1, 2):
                os.dup2(os.open(os.devnull, os.O_RDWR), number)
            groups = set()
            for line in os.fdopen(reader):
                (groups.add if int(line) > 0 else groups.discard)(abs(int(line)))
            end_groups(groups)
            # A gateway that was killed has left its workers.
            stop_gateway(program, path)
        finally:
            os._exit(0)

    def start(self, command, env=None):
        # The child reports itself, so that it is known even if this process dies while starting it.
        def report():
            os.write(self.writer, b"%d\n" % os.getpid())

        return subprocess.Popen(command, env=env, start_new_session=True, preexec_fn=report)

    def forget(self, process):
        """Call it once a process has exited, since its number may soon be someone else's."""
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        os.write(self.writer, b"%d\n" % -process.pid)

    def end_all(self):
        os.close(self.writer)
        with contextlib.suppress(ChildProcessError):
            # The guardian waits for this process's children to go, which they do only when they are reaped here.
            while os.wait()[0] != self.pid:
                pass


def launchers():
    """The shells above this process, and the program above them. Gym signals only the topmost shell."""
    pids = [os.getppid()]
    try:
        while True:
            with open(f"/proc/{pids[-1]}/stat") as file:
                program, _, rest = file.read().partition("(")[2].rpartition(")")
            if program not in ("bash", "sh"):
                return pids
            pids.append(int(rest.split()[1]))
    except OSError:
        return pids


def wait_for(condition, timeout_s=float("inf")):
    """Gives the condition's first true value, or None in the end. It exits when Gym stops this server, or is gone."""
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline:
        if stopping or launchers() != above:
            sys.exit(0)
        if value := condition():
            return value
        time.sleep(0.05)
    return None


def check_several_workers(guardian, workers):
    """Each worker is told that it is the only one, so the server is asked first, by a dry run, whether several will do."""
    count = max(server.get("num_workers") or 1, 2 if workers.get("per_session") else 1)
    if count == 1 or not may_refuse_several_workers():
        return
    check = guardian.start([sys.executable, app], app_environment({"dry_run": True}, num_workers=count))
    wait_for(lambda: check.poll() is not None, START_TIMEOUT_S)
    guardian.forget(check)
    if check.returncode != 0:
        fail(f"a dry run of {app} with num_workers: {count} failed. Its reason is above")


def is_listening(host, port):
    with contextlib.suppress(OSError), socket.create_connection((host, port), timeout=1):
        return True
    return False


def find_socket_dir(mark):
    """Gym's main process picks the directory at random, and tells only its workers, through their environment."""
    for path in glob.glob("/proc/[0-9]*/environ"):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            variables = dict(os.fsdecode(item).partition("=")[::2] for item in file.read().split(b"\0"))
            if variables.get(MARK_VARIABLE) == mark and SOCKET_DIR_VARIABLE in variables:
                return variables[SOCKET_DIR_VARIABLE]
    return None


def start_gyms_workers(guardian):
    """Starts the server with Gym's own workers on a spare port. Gives its process, and the workers' directory."""
    if (server.get("num_workers") or 1) < 2:
        fail("session_gateway.attach needs num_workers of 2 or more")
    port = next((port for port in own_ports() if not is_listening(server["host"], port)), None)
    if port is None:
        fail("every port from port_range_low to port_range_high is in use")
    mark = os.urandom(16).hex()
    env = {**app_environment(port=port), MARK_VARIABLE: mark}
    env.pop(SOCKET_DIR_VARIABLE, None)
    process = guardian.start([sys.executable, app], env)

    def directory_with_a_worker():
        if process.poll() is not None:
            fail(f"{app} exited with code {process.returncode}")
        is_serving = is_listening(server["host"], port)
        directory = find_socket_dir(mark)
        if is_serving and not directory:
            fail(f"its workers have no {SOCKET_DIR_VARIABLE}, so this Gym cannot be attached to. Remove attach")
        return directory if directory and glob.glob(os.path.join(glob.escape(directory), "*.sock")) else None

    directory = wait_for(directory_with_a_worker, START_TIMEOUT_S) or fail("no worker of its own came up in time")
    # Some releases of Gym keep the same files under another name.
    if os.path.isdir(os.path.join(directory, "session-claims")):
        with contextlib.suppress(FileExistsError):
            os.symlink("session-claims", os.path.join(directory, "session-owners"))
    return process, directory


def keep_gateway_running(guardian, program, path, attached_to):
    """Gives the exit code. A gateway that stops or fails by itself is not started again; one that is killed is."""
    deaths = []
    while True:
        gateway = guardian.start([program, "run", "-c", path])
        wait_for(lambda: any(each and each.poll() is not None for each in (gateway, attached_to)))
        if gateway.returncode is None:
            return attached_to.returncode
        guardian.forget(gateway)
        deaths = [at for at in deaths if at > time.monotonic() - 60] + [time.monotonic()]
        if gateway.returncode >= 0 or len(deaths) >= MAX_DEATHS:
            return gateway.returncode
        killed = f"{name}: the gateway was killed by signal {-gateway.returncode}. Starting another"
        if feeds_batches() and not attached_to:
            # Adopted workers would finish the runs that the collector is about to resend, and both would join one batch.
            say(f"{killed}, with new workers.")
            stop_gateway(program, path)
        else:
            say(f"{killed}, which adopts its workers.")


def on_signal(*_):
    global stopping
    stopping = True


def main():
    # Gym runs each server in an environment of its own, which it need not have put on PATH.
    installed = shutil.which("session-gateway", path=sysconfig.get_path("scripts"))
    program = os.environ.get("SESSION_GATEWAY") or installed or shutil.which("session-gateway")
    if not program:
        fail("session-gateway is neither in this server's environment nor on PATH. Install it, or name it in SESSION_GATEWAY")
    settings = own_settings()
    for key in ("per_session", "preload"):
        if options.get("attach") and settings["workers"].get(key):
            fail(f"{key} needs the gateway to start the workers, and under attach Gym starts them. Remove one of the two")
    # The guardian inherits the lock, so the next run takes this directory only once it has been cleared of processes.
    directory, _ = take_directory()
    path = os.path.join(directory, "gateway.yaml")
    if glob.glob(os.path.join(glob.escape(directory), "run", "workers", "*.json")):
        stop_gateway(program, path)
    shutil.rmtree(os.path.join(directory, "run"), ignore_errors=True)
    with contextlib.suppress(FileNotFoundError):
        os.remove(path)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, on_signal)
    guardian = Guardian(program, path)
    try:
        attached_to, socket_dir = start_gyms_workers(guardian) if options.get("attach") else (None, None)
        if not attached_to:
            check_several_workers(guardian, settings["workers"])
        config = gateway_config(settings, directory, socket_dir)
        with open(path, "w") as file:
            json.dump(config, file, indent=1)
        say(f"To see the workers: session-gateway status -c {path}")
        return keep_gateway_running(guardian, program, path, attached_to)
    finally:
        guardian.end_all()


if unknown := sorted(set(options) - set(OPTIONS)):
    fail(f"session_gateway has the unknown key {unknown[0]}. Its keys are {', '.join(OPTIONS)}")
for switch in ("per_session", "preload", "recover"):
    if not isinstance(options.get(switch, False), bool):
        fail(f"session_gateway.{switch} must be true or false")
if not os.path.exists(app):
    fail(f"there is no {app} in {os.getcwd()}. Name the server's own entrypoint in session_gateway.app")
if "preloaded" in sys.argv[2:]:
    # A forked worker opens no port. It keeps the gateway's address as its own, since an agent calls itself there.
    become_the_app(num_workers=None)
if len(sys.argv) > 1:
    become_the_app(host="127.0.0.1", port=int(sys.argv[1]), num_workers=None)
if gym.get("dry_run"):
    become_the_app()
above = launchers()
sys.exit(main())
