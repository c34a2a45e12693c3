import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import pytest
from stack_projects import Project

STARTUP_S = 60


@pytest.fixture(scope="session")
def postgres():
    """Run a PostgreSQL server on loopback, and yield the variables that lead a client to it."""
    initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None) or shutil.which("initdb")
    assert initdb, "these tests need PostgreSQL's server"
    programs = Path(initdb).resolve().parent
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env = {"PGHOST": "127.0.0.1", "PGPORT": str(port), "PGUSER": "shop"}
    user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
    with tempfile.TemporaryDirectory(prefix="until-postgres-") as folder:
        if user:
            shutil.chown(folder, user)
        how = {"cwd": folder, "user": user, "env": env}
        options = ["--username=shop", "--auth=trust", "--encoding=UTF8", "--no-sync"]
        subprocess.run([programs / "initdb", "-D", "data", *options], check=True, **how)
        options = ["--listen_addresses=127.0.0.1", "--unix_socket_directories=", "--fsync=off"]
        with subprocess.Popen([programs / "postgres", "-D", "data", *options], **how) as server:
            try:
                deadline = time.monotonic() + STARTUP_S
                while subprocess.run([programs / "pg_isready", "-q"], env=env).returncode:
                    assert server.poll() is None and time.monotonic() < deadline, "PostgreSQL did not start"
                    time.sleep(0.1)
                yield env | {"PSQL": str(programs / "psql")}
            finally:
                server.send_signal(signal.SIGINT)


@pytest.fixture
def project(request, tmp_path):
    """Return a function that makes a stack's project: installed, committed, and with test_discount red."""

    def make(stack):
        database = request.getfixturevalue("postgres") if stack.has_database else {}
        return Project(tmp_path.resolve(), stack, database | {"DATABASE": f"shop_{uuid.uuid4().hex[:8]}"})

    return make
