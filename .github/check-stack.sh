#!/usr/bin/env bash
# Checks the demo that `docker compose --env-file deploy/demo.env up --detach` started. Needs curl and jq.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=/dev/null
source deploy/demo.env

compose() { docker compose --env-file deploy/demo.env "$@"; }
as_elastic() { curl -fsS -u "elastic:$ELASTIC_PASSWORD" "$@"; }
status_of() { curl -s -o /dev/null -w '%{http_code}' "$@"; }

# Runs a check until it holds, for up to three minutes.
expect() {
    for _ in {1..60}; do
        if "$1" >/dev/null; then
            echo "ok: $1"
            return
        fi
        sleep 3
    done
    echo "FAILED: $1" >&2
    exit 1
}

the_updater_is_healthy() {
    [[ $(compose ps --format '{{.Health}}' updater) == healthy ]] && curl -fsS 127.0.0.1:8081/healthcheck
}

each_unsync_geokret_of_the_first_roll_is_logged() {
    local logs=127.0.0.1:9200/logs-updater-demo unsync
    unsync=$(as_elastic "$logs/_search?q=event.action:roll-finished+AND+rollId:1" |
        jq -e '.hits.hits[0]._source.roll.unsync') || return
    as_elastic "$logs/_count?q=event.action:unsync+AND+rollId:1" | jq -e ".count == $unsync and .count > 0"
}

elasticsearch_wants_a_password() {
    [[ $(status_of 127.0.0.1:9200) == 401 ]]
}

the_updater_may_not_write_elsewhere() {
    [[ $(status_of -u "updater:$UPDATER_ES_PASSWORD" -X PUT 127.0.0.1:9200/elsewhere) == 403 ]]
}

the_updater_may_replace_its_index_and_keeps_the_previous() {
    compose exec -T updater updater load --force --json | jq -e '.load.outcome == "loaded"' &&
        as_elastic '127.0.0.1:9200/geokrety_2*' | jq -e 'length == 2'
}

kibana_took_the_objects() {
    [[ $(compose ps --all --format '{{.State}} {{.ExitCode}}' kibana-objects) == "exited 0" ]]
}

kibana_takes_them_again() {
    compose run --rm --no-deps -T kibana-objects
}

prometheus_scrapes_the_updater() {
    curl -fsS '127.0.0.1:9090/api/v1/query?query=gkm_sync_ko_geokrety' | jq -e '.data.result != []'
}

grafana_has_the_dashboard() {
    curl -fsS -u "admin:$GRAFANA_PASSWORD" '127.0.0.1:3000/api/search?type=dash-db' | jq -e '. != []'
}

expect the_updater_is_healthy
expect each_unsync_geokret_of_the_first_roll_is_logged
expect elasticsearch_wants_a_password
expect the_updater_may_not_write_elsewhere
expect the_updater_may_replace_its_index_and_keeps_the_previous
expect kibana_took_the_objects
expect kibana_takes_them_again
expect prometheus_scrapes_the_updater
expect grafana_has_the_dashboard
