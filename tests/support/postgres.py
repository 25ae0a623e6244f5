"""A real PostgreSQL on loopback. Import both fixtures, and ask for `postgres_url`."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest

PASSWORD = "correct-horse"


class Server:
    def __init__(self, programs, folder):
        self._programs = programs
        self._folder = folder
        # PostgreSQL refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def url(self, database="postgres", password=PASSWORD):
        return f"postgresql://modhost:{password}@127.0.0.1:{self.port}/{database}"

    def execute(self, sql, url=None):
        import psycopg

        with psycopg.connect(url or self.url(), autocommit=True) as connection:
            connection.execute(sql)

    def create(self):
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            for path in (self._folder, self._folder / "password"):
                shutil.chown(path, self._user)
        self._run("initdb", "-N", "-U", "modhost", "-A", "password", "--pwfile=password", "-EUTF8")

    def start(self):
        options = f"-F -h 127.0.0.1 -p {self.port} -k ''"
        self._run("pg_ctl", "start", "-w", "-l", "log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "-w", "-m", "fast")

    def _run(self, program, *arguments):
        subprocess.run(
            [self._programs / program, *arguments],
            cwd=self._folder,
            env={"PGDATA": str(self._folder / "data"), "LC_ALL": "C"},
            user=self._user,
            stdout=subprocess.DEVNULL,
            check=True,
        )


@pytest.fixture(scope="session")
def postgres_server():
    pytest.importorskip("psycopg")
    found = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"))
    if not found:
        pytest.skip("PostgreSQL is not installed (apt-get install postgresql)")
    # Not under pytest's own folder, which the user postgres cannot enter.
    with tempfile.TemporaryDirectory(prefix="modhost-postgres-") as folder:
        server = Server(Path(found[-1]).parent, Path(folder))
        server.create()
        server.start()
        try:
            yield server
        finally:
            server.stop()


@pytest.fixture
def postgres_url(postgres_server):
    """The URL of a new, empty database."""
    name = f"test_{uuid.uuid4().hex}"
    postgres_server.execute(f"CREATE DATABASE {name}")
    return postgres_server.url(name)
