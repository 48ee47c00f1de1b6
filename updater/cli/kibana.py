"""kibana install and kibana export."""

import logging

from updater.cli.main import ExportFlags, InstallFlags
from updater.cli.output import line, print_result
from updater.cli.wiring import invocation
from updater.errors import ServiceError
from updater.kibana.install import install as import_objects
from updater.kibana.objects import as_ndjson, saved_objects
from updater.kibana.subject import Subject, shipped_subjects
from updater.logs.lines import with_field_names
from updater.services import Services

log = logging.getLogger(__name__)


def install(flags: InstallFlags) -> None:
    with invocation("kibana_url", local=False, quick=True) as (services, _):
        installed = import_objects(services.settings, _subject(services))
    summary = line("Installed", f"{installed.objects} data views, searches, visualizations and dashboards")
    links = (line("Dashboard", f"{title}: {link}") for title, link in installed.dashboards.items())
    print_result(flags.as_json, installed, [summary, *links])


def export(_flags: ExportFlags) -> None:
    with invocation(local=False, quick=True) as (services, _):
        print(as_ndjson(saved_objects(services.settings.alias, _subject(services))), end="")


def _subject(services: Services) -> Subject:
    settings, dataset = services.settings, services.profile.dataset
    return shipped_subjects().get(settings.es_index) or Subject(
        settings.es_index,
        dataset.words,
        has_rolls=settings.has_rolls,
        has_loads=dataset.format != "none",
        columns=_compared_columns(services) if settings.has_rolls else {},
    )


def _compared_columns(services: Services) -> dict[str, str]:
    """Only the database knows what a query gives. The objects work without, so its absence stops nothing."""
    trouble = "DATABASE_URL is not set."
    if services.settings.database_url:
        try:
            with services.query() as (_, query):
                return with_field_names({name: name for name in query.compared})
        except ServiceError as error:
            trouble = str(error)
    log.warning(
        "The query's columns are not known, so only the saved searches will show values. "
        "For a column each, run this again where the database can be asked. %s",
        trouble,
    )
    return {}
