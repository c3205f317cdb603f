"""The dashboard's routes. Those under /internal serve the page alone, and may change with any version."""

import re
from urllib.parse import quote

from flask import Flask, Response, jsonify, request
from werkzeug.exceptions import HTTPException

from gpuqueue.client import Client, logs, usage
from gpuqueue.client.select import Filter
from gpuqueue.dashboard import actions, documents, metrics, overview, zones
from gpuqueue.dashboard.guard import Guard, problem
from gpuqueue.errors import GpuqueueError, InputError, NewerFormat, OlderWorkers, Unreachable
from gpuqueue.model.spreadsheet import usage_csv
from gpuqueue.model.states import ACTIONS
from gpuqueue.model.usage import Grouping, Report

MAX_LISTED = 1000
MAX_REQUEST_BYTES = 1024**2  # an action lists the ids of its jobs
ACTION = f"<any({', '.join(name for name, action in ACTIONS.items() if action.has_button)}):action>"
# The first class that fits decides.
STATUSES = {InputError: 400, Unreachable: 503, NewerFormat: 503, OlderWorkers: 503, GpuqueueError: 409}


def _whole_number(name: str, value: object) -> int:
    if not re.fullmatch(r"\d{1,15}", str(value), re.ASCII):
        raise InputError(f"{name} must be a whole number.")
    return int(str(value))


def _number(name: str, default: int) -> int:
    return _whole_number(name, request.args.get(name, default))


def _filter() -> Filter:
    state, user, batch, node, text, since = (
        request.args.get(name, "").strip() or None for name in ("state", "user", "batch", "node", "text", "since")
    )
    return Filter(state, user, _whole_number("batch", batch) if batch else None, node, text, since)


def _usage(client: Client, by: Grouping) -> Report:
    return usage.report(client.connection, by, request.args.get("month"), request.args.get("since"))


def _for_page(document: documents.Document) -> Response:
    return jsonify(documents.printable_json(document))


def _saved_as(name: str) -> dict[str, str]:
    return {"Content-Disposition": f"attachment; filename={name}"}


def _error_response(error: GpuqueueError) -> Response:
    status = next(status for kind, status in STATUSES.items() if isinstance(error, kind))
    fields = {"owners": error.owners} if isinstance(error, actions.OthersJobs) else {}
    return problem(documents.printable_json(str(error)), status, **documents.printable_json(fields))


def create_app(client: Client, token: str) -> Flask:
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    app.json.sort_keys = False  # type: ignore[attr-defined]
    app.register_error_handler(GpuqueueError, _error_response)
    app.register_error_handler(HTTPException, lambda error: problem(error.description, error.code))
    Guard(token).protect(app)
    zones.follow_viewer(app)

    @app.get("/")
    def page() -> Response:
        return app.send_static_file("index.html")

    @app.get("/static/states.js")
    def states_module() -> Response:
        return Response(documents.states_module(), mimetype="text/javascript")

    @app.get("/healthz")
    def health() -> Response:
        return Response("ok\n", mimetype="text/plain")

    @app.get("/api/cluster")
    def cluster() -> Response:
        return jsonify(client.cluster().to_json())

    @app.get("/metrics")
    def series() -> Response:
        return Response(metrics.exposition(client), content_type=metrics.CONTENT_TYPE)

    @app.get("/internal/overview")
    def cluster_overview() -> Response:
        return _for_page(overview.document(client, request.args.get("user")))

    @app.get("/internal/batches")
    def batch_list() -> Response:
        return _for_page(documents.batch_list(client, _number("first", 0), min(MAX_LISTED, _number("count", 20))))

    @app.get("/internal/usage")
    def use_over_time() -> Response:
        # Only nodes and models have the GPUs' own time, and there are fewer models to read.
        return jsonify(documents.use_over_time(_usage(client, Grouping.MODEL)))

    @app.get("/internal/usage.csv")
    def usage_table() -> Response:
        report = _usage(client, Grouping.USER)
        name = f"usage-{report.since}-to-{report.until}.csv"
        return Response(usage_csv(report, for_spreadsheet=True), mimetype="text/csv", headers=_saved_as(name))

    @app.get("/internal/jobs.csv")
    def job_table() -> Response:
        table = documents.job_table(client, _filter(), request.args.get("ids"), request.args.get("zone"))
        return Response(table, mimetype="text/csv", headers=_saved_as("jobs.csv"))

    @app.get("/internal/jobs")
    def job_list() -> Response:
        return _for_page(documents.job_list(client, _filter(), min(MAX_LISTED, _number("limit", MAX_LISTED))))

    @app.get("/internal/jobs/<job_id>")
    def one_job(job_id: str) -> Response:
        return _for_page(documents.one_job(client, job_id))

    @app.get("/internal/jobs/<job_id>/log")
    def log_part(job_id: str) -> Response:
        """Send the newest part of a log as bytes, since a part may end in the middle of a character."""
        attempt, offset, rank = _number("attempt", 1), _number("offset", 0), _number("rank", 0)
        part = logs.read_part(client.connection, job_id, attempt, offset, documents.MAX_LOG_BYTES, rank=rank)
        facts = {
            "Log-Start": part.start,
            "Log-Next": part.next,
            "Log-Complete": int(part.complete),
            "Log-Note": quote(documents.printable_json(part.note)),
        }
        return Response(part.data, mimetype="text/plain", headers={name: str(fact) for name, fact in facts.items()})

    @app.get("/internal/jobs/<job_id>/download")
    def whole_log(job_id: str) -> Response:
        name, pieces = documents.download(client, job_id, _number("attempt", 1), _number("rank", 0))
        return Response(pieces, mimetype="text/plain", headers=_saved_as(name))

    @app.get(f"/internal/targets/{ACTION}")
    def targets(action: str) -> Response:
        return jsonify(actions.targets(client, ACTIONS[action], _filter()))

    @app.post(f"/internal/preview/{ACTION}")
    def preview(action: str) -> Response:
        return _for_page(actions.preview(client, ACTIONS[action], request.get_json()))

    @app.post(f"/internal/{ACTION}")
    def steer(action: str) -> Response:
        return _for_page(actions.apply(client, ACTIONS[action], request.get_json()))

    return app
