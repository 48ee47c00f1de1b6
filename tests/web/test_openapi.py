import subprocess
import sys

import pytest

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


@pytest.mark.slow
def test_schemathesis_finds_no_5xx_and_no_reply_that_the_document_does_not_describe(drifted, service, tmp_path):
    drifted.ok("run")
    document = service.get("/openapi.json").json()
    routes = {"/events", "/events/{name}", "/api/status", "/api/rolls", "/api/unsync", "/api/geokrety/{id}"}
    assert document["paths"].keys() >= routes
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{service.url}/openapi.json", "--checks", CHECKS]
    command += ["--phases", "examples,coverage,fuzzing", "--max-examples", "15", "--seed", "5", "--no-color"]
    command += ["--suppress-health-check", "all", "--request-timeout", "120"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"Tested: {len(document['paths'])}" in done.stdout
