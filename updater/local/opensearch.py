"""OpenSearch, set up to start quickly and to refuse what Elasticsearch refuses."""

import json
import shutil
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path

import requests

from updater.local.cache import chown_to_server, make_folder, write_private
from updater.local.server import Launch, ServerSpec, free_port

# Loading the other modules (GeoIP, gRPC and so on) only slows the start.
MODULES = ("analysis-common", "ingest-common", "lang-painless", "mapper-extras", "reindex", "transport-netty4")

SETTINGS = {
    "cluster.name": "gkm-updater-local",
    "network.host": "127.0.0.1",
    "action.destructive_requires_name": "true",
    "indices.id_field_data.enabled": "false",
    # The default percentages make indices read-only on a large disk that still has plenty of room.
    "cluster.routing.allocation.disk.watermark.low": "500mb",
    "cluster.routing.allocation.disk.watermark.high": "300mb",
    "cluster.routing.allocation.disk.watermark.flood_stage": "100mb",
    # It counts uncollected garbage, and can ask only G1 to collect it.
    "indices.breaker.total.use_real_memory": "false",
}

JAVA_OPTIONS = (
    # G1's concurrent work competes with the job on a small machine.
    "-XX:+UseParallelGC",
    "-XX:+UseCompactObjectHeaders",
    "-XX:-UsePerfData",
    "-XX:+ExitOnOutOfMemoryError",
    "--enable-native-access=ALL-UNNAMED",
    "-Djava.awt.headless=true",
    "-Djava.locale.providers=SPI,CLDR",
    "-Dio.netty.noUnsafe=true",
    "-Dio.netty.noKeySetOptimization=true",
    "-Dio.netty.recycler.maxCapacityPerThread=0",
    "-Dio.netty.allocator.numDirectArenas=0",
    "-Dlog4j.shutdownHookEnabled=false",
    "-Dlog4j2.disable.jmx=true",
    "-Dorg.apache.lucene.store.MMapDirectory.sharedArenaMaxPermits=1",
    "-Dopensearch.distribution.type=tar",
)

LOGGING = """\
appender.console.type = Console
appender.console.name = console
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = %d{ISO8601} %p %c{1} %m%n
rootLogger.level = info
rootLogger.appenderRef.console.ref = console
"""


def single_node(prefix: Path, *, keep_data: bool, java_options: Sequence[str] = ()) -> ServerSpec:
    settings = {"discovery.type": "single-node", "transport.port": str(free_port())}
    return node(prefix, settings, ("-Xms1g", "-Xmx1g", *java_options), signal.SIGTERM if keep_data else signal.SIGKILL)


def node(prefix: Path, settings: Mapping[str, str], java_options: Sequence[str], stop_signal: int) -> ServerSpec:
    def prepare(folder: Path) -> Launch:
        """Call Java directly: the start script runs five other Java programs first."""
        distribution = prefix / "libexec/opensearch"
        port = free_port()
        home = folder / "home"
        paths = {"path.data": str(folder / "data/indices"), "path.logs": str(folder / "data/logs")}
        _build_home(home, distribution, {**SETTINGS, **settings, **paths, "http.port": str(port)})
        command = [
            str(prefix / "lib/jvm/bin/java"),
            *JAVA_OPTIONS,
            *java_options,
            f"-javaagent:{distribution}/agent/opensearch-agent.jar",
            f"-Djava.io.tmpdir={home}/tmp",
            f"-Dopensearch.path.home={home}",
            f"-Dopensearch.path.conf={home}/config",
            *("-cp", f"{distribution}/lib/*"),
            "org.opensearch.bootstrap.OpenSearch",
        ]
        return Launch(f"http://127.0.0.1:{port}", command, stop_signal)

    return ServerSpec("OpenSearch", prepare, _answers)


def _build_home(home: Path, distribution: Path, settings: Mapping[str, str]) -> None:
    shutil.rmtree(home, ignore_errors=True)
    for name in ("bin", "config", "modules", "plugins", "tmp"):
        make_folder(home / name)
    (home / "lib").symlink_to(distribution / "lib")
    for module in MODULES:
        (home / "modules" / module).symlink_to(distribution / "modules" / module)
    config = home / "config"
    write_private(config / "opensearch.yml", json.dumps(settings, indent=2, ensure_ascii=False))
    write_private(config / "log4j2.properties", LOGGING)
    chown_to_server(*config.iterdir(), config, home / "tmp")


def _answers(url: str) -> bool:
    with requests.Session() as session:
        # HTTP_PROXY must not divert a loopback request.
        session.trust_env = False
        try:
            return session.get(f"{url}/_cluster/health?wait_for_status=yellow&timeout=1s", timeout=5).ok
        except requests.RequestException:
            return False
