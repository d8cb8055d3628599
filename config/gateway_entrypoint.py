"""Has NeMo Gym's launcher run a server's workers behind session-gateway.

Put this file beside the server's app.py. In the server's Gym config, set `entrypoint: gateway_entrypoint.py` and
`num_workers`. A gateway.yaml in the same directory can add settings; give any paths in it in full.
"""

import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile

import yaml

APP = "app.py"
PRESETS = {"resources_servers": "nemo-gym-resources", "responses_api_agents": "nemo-gym-agent"}
PR_SET_PDEATHSIG = 1

gym = yaml.safe_load(os.environ["NEMO_GYM_CONFIG_DICT"])
kind, by_name = next(iter(gym[os.environ["NEMO_GYM_CONFIG_PATH"]].items()))
server = next(iter(by_name.values()))


def become_the_app(**changes):
    server.update(entrypoint=APP, num_workers=None, **changes)
    env = {**os.environ, "NEMO_GYM_CONFIG_DICT": yaml.safe_dump(gym, sort_keys=False)}
    os.execve(sys.executable, [sys.executable, APP], env)


def gateway_config(directory):
    config = {}
    if os.path.exists("gateway.yaml"):
        with open("gateway.yaml", "rb") as file:
            config = yaml.safe_load(file) or {}
    host = server["host"]
    # Gym sends SIGKILL one second after SIGINT, and starts no second gateway that could adopt workers.
    workers = {"count": server.get("num_workers") or 1, "stop_timeout": 0.5, "orphan_timeout": 0}
    command = [sys.executable, os.path.abspath(__file__), "{port}"]
    return {
        "runtime_dir": directory,
        "stop_timeout": 0.2,
        **config,
        "listen": f"[{host}]:{server['port']}" if ":" in host else f"{host}:{server['port']}",
        "workers": {**workers, **(config.get("workers") or {}), "command": command, "cwd": os.getcwd()},
        "sessions": {"preset": PRESETS.get(kind, "none"), **(config.get("sessions") or {})},
    }


def launchers():
    """The shells above this process, and the program above them. Gym signals only the topmost shell."""
    pids = [os.getppid()]
    try:
        while True:
            with open(f"/proc/{pids[-1]}/stat") as file:
                name, _, rest = file.read().partition("(")[2].rpartition(")")
            if name not in ("bash", "sh"):
                return pids
            pids.append(int(rest.split()[1]))
    except OSError:
        return pids


def end_with_this_process():
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)


def run_gateway():
    program = os.environ.get("SESSION_GATEWAY") or shutil.which("session-gateway")
    if not program:
        sys.exit("session-gateway is not on PATH. Install it, or name it in SESSION_GATEWAY.")
    above = launchers()
    with tempfile.TemporaryDirectory(prefix="gateway-") as directory:
        path = os.path.join(directory, "gateway.yaml")
        with open(path, "w") as file:
            json.dump(gateway_config(directory), file)
        print(f"To see the workers: session-gateway status -c {path}", file=sys.stderr, flush=True)
        gateway = subprocess.Popen([program, "run", "-c", path], preexec_fn=end_with_this_process)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: gateway.terminate())
        while True:
            try:
                return gateway.wait(0.1)
            except subprocess.TimeoutExpired:
                if launchers() != above:
                    gateway.terminate()


if len(sys.argv) > 1:
    become_the_app(host="127.0.0.1", port=int(sys.argv[1]))
elif gym.get("dry_run"):
    become_the_app()
else:
    sys.exit(run_gateway())
