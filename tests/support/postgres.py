"""A real PostgreSQL on loopback. Import both fixtures, and ask for `postgres_url`."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

PASSWORD = "correct-horse"


class Server:
    def __init__(self, programs, folder):
        self._programs = programs
        self.folder = folder
        # PostgreSQL refuses to run as root.
        self.user = "postgres" if os.geteuid() == 0 else None
        self.port = _free_port()

    def url(self, database="postgres", password=PASSWORD):
        return f"postgresql://modhost:{password}@127.0.0.1:{self.port}/{database}"

    def execute(self, sql, url=None):
        import psycopg

        with psycopg.connect(url or self.url(), autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def create(self):
        (self.folder / "password").write_text(PASSWORD)
        if self.user:
            for path in (self.folder, self.folder / "password"):
                shutil.chown(path, self.user)
        self._run("initdb", "-N", "-U", "modhost", "-A", "password", "--pwfile=password", "-EUTF8")

    def start(self):
        options = f"-F -h 127.0.0.1 -p {self.port} -k ''"
        self._run("pg_ctl", "start", "-w", "-l", "log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "-w", "-m", "fast")

    def _run(self, program, *arguments):
        subprocess.run(
            [self._programs / program, *arguments],
            cwd=self.folder,
            env={"PGDATA": str(self.folder / "data"), "LC_ALL": "C"},
            user=self.user,
            stdout=subprocess.DEVNULL,
            check=True,
        )


@contextmanager
def pgbouncer(server, url):
    """The URL of the same database behind a pooler that has one connection to it, which it lends
    for a transaction at a time."""
    program = shutil.which("pgbouncer", path=f"{os.defpath}:/usr/sbin")
    if not program:
        pytest.skip("PgBouncer is not installed (apt-get install pgbouncer)")
    port, folder = _free_port(), server.folder
    (folder / "users.txt").write_text(f'"modhost" "{PASSWORD}"\n')
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = plain\nauth_file = users.txt\npool_mode = transaction\ndefault_pool_size = 1\n"
    )
    command = [program, "-q", "pgbouncer.ini"]
    with subprocess.Popen(command, cwd=folder, user=server.user) as process:
        try:
            while process.poll() is None and not _listens(port):
                time.sleep(0.02)
            yield url.replace(f":{server.port}/", f":{port}/")
        finally:
            process.kill()


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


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
