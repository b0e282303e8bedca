"""Real nginx on loopback, with the configuration that the manual gives."""

import re
import signal
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.store.servers import Server, _program, free_port

_MANUAL = Path(__file__).parents[2] / "docs" / "operations.md"
_FOLDERS = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


@contextmanager
def behind_nginx(upstream):
    """Yields the service's address, with its prefix."""
    [location] = re.findall("```nginx\n(.*?)```", _MANUAL.read_text(), re.DOTALL)
    nginx, port = _program("nginx", "/usr/sbin"), free_port()
    url = f"http://127.0.0.1:{port}/lowtide"

    def answers():
        with suppress(httpx.ConnectError):
            return httpx.get(f"{url}/health/live", trust_env=False).is_success

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; events {{}}
            http {{
                access_log off;
                {" ".join(f"{name}_temp_path {name};" for name in _FOLDERS)}
                server {{
                    listen 127.0.0.1:{port};
                    {location.replace("http://127.0.0.1:8000", str(upstream))}
                    location / {{ return 404; }}
                }}
            }}""")
        command = [nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
        with Server(url, command, answers, signal.SIGTERM):
            yield url
