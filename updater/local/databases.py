"""PostgreSQL and Redis, each behind a random password, since other users of the machine can reach loopback."""

import secrets
import signal
from pathlib import Path

import psycopg2
import redis

from updater.local.cache import chown_to_server, write_private
from updater.local.server import Launch, ServerSpec, free_port

# One command, so that the keeper also covers initdb. The rename keeps an interrupted initdb from counting as done.
INITIALISE_AND_RUN = """
set -e
programs=$1
shift
if [ ! -d cluster ]; then
    rm -rf unfinished
    "$programs/initdb" unfinished --username=postgres --pwfile=../password --auth=scram-sha-256 \
        --encoding=UTF8 --no-locale --no-sync --no-instructions
    mv unfinished cluster
fi
exec "$programs/postgres" -D cluster "$@"
"""

# Each test takes a database of its own.
DATABASES = 256


def postgresql(prefix: Path, *, keep_data: bool) -> ServerSpec:
    def prepare(folder: Path) -> Launch:
        password = folder / "password"
        if not password.exists():
            write_private(password, secrets.token_hex(12))
            chown_to_server(password)
        port = free_port()
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": port,
            "unix_socket_directories": "",
            "timezone": "UTC",
            "max_connections": 200,
            "shared_buffers": "256MB",
            "max_wal_size": "4GB",
            "wal_level": "minimal",
            "max_wal_senders": 0,
            "fsync": "on" if keep_data else "off",
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        return Launch(
            f"postgresql://postgres:{password.read_text()}@127.0.0.1:{port}/postgres",
            ["sh", "-c", INITIALISE_AND_RUN, "sh", str(prefix / "bin"), *options],
            # PostgreSQL's fast and immediate shutdowns. SIGTERM would wait for clients, SIGKILL leak shared memory.
            signal.SIGINT if keep_data else signal.SIGQUIT,
        )

    return ServerSpec("PostgreSQL", prepare, _postgresql_answers)


def _postgresql_answers(url: str) -> bool:
    try:
        psycopg2.connect(url, connect_timeout=5).close()
    except psycopg2.OperationalError:
        return False
    return True


def redis_server(prefix: Path, *, keep_data: bool) -> ServerSpec:
    def prepare(folder: Path) -> Launch:
        port, password = free_port(), secrets.token_hex(12)
        # In a file, since every user can read a command line.
        config = folder / "redis.conf"
        config.unlink(missing_ok=True)
        write_private(config, f"requirepass {password}\n")
        chown_to_server(config)
        options = ["--bind", "127.0.0.1", "--port", str(port), "--databases", str(DATABASES)]
        options += ["--save", "", "--appendonly", "yes" if keep_data else "no"]
        command = [str(prefix / "bin/redis-server"), str(config), *options]
        return Launch(f"redis://:{password}@127.0.0.1:{port}/0", command, signal.SIGTERM)

    return ServerSpec("Redis", prepare, _redis_answers)


def _redis_answers(url: str) -> bool:
    try:
        with redis.Redis.from_url(url, socket_timeout=5) as client:
            return bool(client.ping())
    except redis.RedisError:
        return False
