import re
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from tests.shipping.compose import (
    DEMO_ENV,
    ROOT,
    STACK,
    compose_config,
    environment_of,
    filled_example,
    resolve,
    settings_of,
)
from updater.cli.wiring import ENGINE
from updater.errors import UsageError
from updater.settings import Settings, read_settings
from updater.settings.environment import variable_names

ALWAYS = {"updater", "elasticsearch", "elasticsearch-users", "kibana", "kibana-objects", "ready", "redis"}
MONITORING = {"prometheus", "grafana"}
DEMO = {"demo-database", "demo-data"}


def awaited_by(services, name):
    direct = set(services[name].get("depends_on", {}))
    return direct.union(*(awaited_by(services, each) for each in direct))


def copied_file(service, path):
    """The file of the checkout that a container sees at `path`, as its own."""
    (target,) = re.findall(r"COPY --chown=\S+ \. (\S+)", service["build"]["dockerfile_inline"])
    return Path(service["build"]["context"]) / Path(path).relative_to(target)


@pytest.mark.parametrize(
    ("profiles", "added"),
    [((), set()), (("monitoring",), MONITORING), (("demo",), DEMO), (("demo", "monitoring"), DEMO | MONITORING)],
)
def test_each_profile_adds_its_services(operator_env, profiles, added):
    assert set(resolve(STACK, operator_env, *profiles)["services"]) == ALWAYS | added


def test_an_unfilled_example_starts_nothing_and_says_what_to_do():
    outcome = compose_config(STACK, ROOT / ".env.example")
    assert outcome.returncode != 0
    assert ("is missing a value" in outcome.stderr, ".env.example" in outcome.stderr) == (True, True)


def test_the_stack_asks_for_a_token_and_the_demo_has_one(tmp_path, services, demo_services):
    outcome = compose_config(STACK, filled_example(tmp_path / ".env", API_TOKEN=""))
    assert "API_TOKEN is missing a value: set it in .env" in outcome.stderr
    tokens = [settings_of(each["updater"]).api_token for each in (services, demo_services)]
    assert tokens == ["for-the-page", "demo-password"]


def test_ports_are_on_loopback_and_stores_without_a_password_have_none(services):
    published = {name: service["ports"] for name, service in services.items() if "ports" in service}
    assert set(published) == {"updater", "elasticsearch", "kibana", "prometheus", "grafana"}
    assert {port["host_ip"] for ports in published.values() for port in ports} == {"127.0.0.1"}


def test_the_updater_gets_valid_settings_that_name_the_stack(services):
    settings = settings_of(services["updater"])
    assert (settings.es_host, settings.es_username) == (("elasticsearch",), "updater")
    assert urlsplit(settings.redis_url).hostname == "redis"
    assert settings.export_source == "https://mirror.example/geokrety.xml"
    assert settings.database_url == "postgresql://reader:secret@database.example/geokrety"
    assert (settings.environment, settings.update_schedule) == ("production", Settings().update_schedule)
    assert {port["target"] for port in services["updater"]["ports"]} == {settings.http_port, settings.admin_port}


@pytest.mark.parametrize("variable", ["ES_ALIAS", "ES_INDEX"])
def test_the_set_up_services_get_valid_settings_for_the_same_alias(tmp_path, variable):
    naming = {variable: "profiles", "JSON_FILE_URL": "profiles.json"}
    services = resolve(STACK, filled_example(tmp_path / ".env", **naming))["services"]
    users = settings_of(services["elasticsearch-users"], [ENGINE])
    objects = settings_of(services["kibana-objects"], ["kibana_url"])
    assert users.alias == objects.alias == settings_of(services["updater"]).alias == "profiles"
    assert objects.kibana_url == "http://kibana:5601"
    assert (users.es_username, users.es_password) == (objects.es_username, objects.es_password)


def test_without_an_export_or_a_database_the_updater_names_both(tmp_path):
    blank = filled_example(tmp_path / ".env", GKM_EXPORT_BASIC="", DATABASE_URL="")
    with pytest.raises(UsageError, match=r"(?s)GKM_EXPORT_BASIC .* is not set.*DATABASE_URL is not set"):
        settings_of(resolve(STACK, blank)["services"]["updater"])


def test_every_setting_that_the_stack_does_not_decide_can_be_given_in_dotenv(tmp_path):
    connections = {"ES_HOST", "ES_PORT", "ES_USERNAME", "ES_PASSWORD", "ES_API_KEY", "ES_CA_CERTS", "REDIS_URL"}
    decided = {*connections, "ES_REPLICAS", "HTTP_HOST", "HTTP_PORT", "ADMIN_PORT", "KIBANA_URL", "KIBANA_SPACE"}
    decided.add("API_OPEN")
    variables = {name for setting in Settings.model_fields for name in variable_names(setting)}
    given = {name: f"my {name}" for name in variables - decided - {"NODE_ENV"}}
    received = environment_of(resolve(STACK, filled_example(tmp_path / ".env", **given))["services"]["updater"])
    assert {name: received.get(name) for name in given} == given


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_awkward_passwords_reach_those_who_set_them_and_those_who_use_them(tmp_path, newline):
    elastic, kibana, updater = (f'{name}$HOME${{X}}#"\\&é' for name in ("elastic", "kibana", "updater"))
    passwords = {"ELASTIC_PASSWORD": elastic, "KIBANA_SYSTEM_PASSWORD": kibana, "UPDATER_ES_PASSWORD": updater}
    services = resolve(STACK, filled_example(tmp_path / ".env", newline, **passwords))["services"]
    setter = environment_of(services["elasticsearch-users"])
    assert environment_of(services["elasticsearch"])["ELASTIC_PASSWORD"] == setter["ES_PASSWORD"] == elastic
    assert environment_of(services["kibana"])["ELASTICSEARCH_PASSWORD"] == setter["KIBANA_SYSTEM_PASSWORD"] == kibana
    assert settings_of(services["updater"]).es_password == setter["UPDATER_ES_PASSWORD"] == updater


def test_only_the_set_up_services_get_the_superusers_password(services):
    assert environment_of(services["elasticsearch"])["xpack.security.enabled"] == "true"
    knowing = {name for name, service in services.items() if "for-elastic" in str(service)}
    assert knowing == {"elasticsearch", "elasticsearch-users", "kibana-objects"}


def test_the_same_dotenv_serves_the_command_outside_a_container(operator_env, services):
    outside, inside = read_settings({}, operator_env).valid(), settings_of(services["updater"])
    assert (outside.export_source, outside.database_url) == (inside.export_source, inside.database_url)


def test_the_demo_needs_nothing_else_and_takes_no_source_from_the_shell():
    shell = {"DATABASE_URL": "postgresql://database.example/real", "GKM_EXPORT_BASIC": "real.xml", "ENVIRONMENT": "qa"}
    stack = resolve(STACK, DEMO_ENV, shell=shell)
    assert set(stack["services"]) == ALWAYS | MONITORING | DEMO
    settings = settings_of(stack["services"]["updater"])
    assert stack["services"]["demo-data"]["command"][:2] == [settings.database_url, settings.export_source]
    assert (urlsplit(settings.database_url).hostname, settings.environment) == ("demo-database", "demo")
    assert all(volume["name"].startswith("gkm-updater-demo_") for volume in stack["volumes"].values())


def test_the_demo_writes_its_export_where_the_updater_reads_it(demo_services):
    (written,) = demo_services["demo-data"]["volumes"]
    assert written in demo_services["updater"]["volumes"]
    assert Path(settings_of(demo_services["updater"]).export_source).parent == Path(written["target"])


def test_the_demo_profile_never_fills_the_operators_database(services):
    assert "database.example" not in str(services["demo-data"])


def test_each_service_waits_for_what_it_logs_in_to_and_the_updater_not_for_kibana(services):
    assert awaited_by(services, "updater") == {"elasticsearch", "elasticsearch-users", "redis"} | DEMO
    assert awaited_by(services, "kibana-objects") == {"elasticsearch", "elasticsearch-users", "kibana"}


def test_every_wait_can_end(services):
    waits = {(name, how["condition"]) for each in services.values() for name, how in each.get("depends_on", {}).items()}
    assert all("test" in services[name]["healthcheck"] for name, until in waits if until == "service_healthy")
    assert all(services[name]["restart"] == "no" for name, until in waits if until == "service_completed_successfully")


def test_redis_and_elasticsearch_keep_their_data_in_named_volumes(services):
    assert services["redis"]["command"] == ["redis-server", "--appendonly", "yes"]
    for name, folder in (("redis", "/data"), ("elasticsearch", "/usr/share/elasticsearch/data")):
        assert [(each["source"], each["target"]) for each in services[name]["volumes"]] == [(name, folder)]


def test_up_waits_for_the_success_of_every_service_that_runs_once(services):
    once = {name for name, service in services.items() if service["restart"] == "no"}
    waits = [wait for service in services.values() for wait in service.get("depends_on", {}).items()]
    assert {name for name, how in waits if how["condition"] == "service_completed_successfully"} == once - {"ready"}
    assert awaited_by(services, "ready") >= ALWAYS - {"ready"}


def test_nothing_is_mounted_from_the_checkout_where_a_umask_or_selinux_could_hide_it(services):
    assert {volume["type"] for service in services.values() for volume in service.get("volumes", [])} == {"volume"}


def test_one_previous_index_is_kept_unless_dotenv_says_otherwise(services, demo_services, tmp_path):
    none_kept = resolve(STACK, filled_example(tmp_path / ".env", ES_KEEP_PREVIOUS="0"))["services"]
    assert [settings_of(each["updater"]).es_keep_previous for each in (services, demo_services, none_kept)] == [1, 1, 0]


def test_the_kibana_service_finds_the_operators_own_dataset_and_database(tmp_path):
    (tmp_path / "products").mkdir()
    (tmp_path / "products/dataset.json").write_text('{"idKey": "sku"}')
    services = resolve(STACK, filled_example(tmp_path / ".env", ES_INDEX="products", MAPPINGS_DIR=tmp_path))["services"]
    assert settings_of(services["kibana-objects"], ["kibana_url"]).dataset_folder == tmp_path / "products"
    assert settings_of(services["kibana-objects"], []).database_url.endswith("@database.example/geokrety")
    assert services["kibana-objects"]["extra_hosts"] == services["updater"]["extra_hosts"]


def test_prometheus_scrapes_the_updaters_admin_port(services):
    config = yaml.safe_load(copied_file(services["prometheus"], "/etc/prometheus/prometheus.yml").read_text())
    targets = [each for job in config["scrape_configs"] for group in job["static_configs"] for each in group["targets"]]
    assert f"updater:{settings_of(services['updater']).admin_port}" in targets


def test_grafana_finds_prometheus_and_its_dashboards(services):
    provisioning = copied_file(services["grafana"], "/etc/grafana/provisioning")
    (sources,) = (yaml.safe_load(file.read_text()) for file in provisioning.glob("datasources/*"))
    (dashboards,) = (yaml.safe_load(file.read_text()) for file in provisioning.glob("dashboards/*"))
    assert sources["datasources"][0]["url"] == f"http://prometheus:{services['prometheus']['ports'][0]['target']}"
    assert list(copied_file(services["grafana"], dashboards["providers"][0]["options"]["path"]).glob("*.json"))
