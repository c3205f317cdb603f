"""The routes. Those under /internal serve the page alone, and may change with any version."""

import re
from itertools import chain
from urllib.parse import quote

from flask import Flask, Response, jsonify, render_template, request
from werkzeug.exceptions import HTTPException

from gpuqueue import config
from gpuqueue.client import Client, selection, store_of
from gpuqueue.client.logs import stream
from gpuqueue.client.views import Filter
from gpuqueue.dashboard import documents, metrics
from gpuqueue.dashboard.guard import Guard, problem
from gpuqueue.errors import GpuqueueError, InputError, Unreachable
from gpuqueue.store.connection import NewerFormat

MOST_LISTED = 1000
MOST_REQUEST_BYTES = 64 * 1024
STATUSES = {InputError: 400, Unreachable: 503, NewerFormat: 503, GpuqueueError: 409}  # the first that fits


def _whole(name: str, value: object) -> int:
    if not re.fullmatch(r"\d{1,15}", str(value), re.ASCII):
        raise InputError(f"{name} must be a whole number.")
    return int(str(value))


def _number(name: str, default: int) -> int:
    return _whole(name, request.args.get(name, default))


def _filter() -> Filter:
    state, user, batch, node, text = (
        request.args.get(name, "").strip() or None for name in ("state", "user", "batch", "node", "text")
    )
    return Filter(state.split(",") if state else (), user, _whole("batch", batch) if batch else None, node, text)


def _for_page(document: documents.Document) -> Response:
    return jsonify(documents.harmless(document))


def _refuse(error: GpuqueueError) -> Response:
    status = next(status for kind, status in STATUSES.items() if isinstance(error, kind))
    return problem(documents.harmless(str(error)), status)


def create_app(client: Client, token: str) -> Flask:
    app, store = Flask(__name__), store_of(client)
    app.json.sort_keys = False  # type: ignore[attr-defined]
    app.register_error_handler(GpuqueueError, _refuse)
    app.register_error_handler(HTTPException, lambda error: problem(error.description, error.code))
    Guard(token).protect(app)

    @app.route("/", methods=["GET", "POST"])  # the sign-in form posts here, and the guard answers it
    def page() -> str:
        return render_template("index.html", user=config.user_name())

    @app.get("/healthz")
    def health() -> Response:
        return Response("ok\n", mimetype="text/plain")

    @app.get("/api/cluster")
    def cluster() -> Response:
        return jsonify(client.cluster().to_json())

    @app.get("/metrics")
    def series() -> Response:
        return Response(metrics.exposition(store), content_type=metrics.CONTENT_TYPE)

    @app.get("/internal/overview")
    def overview() -> Response:
        return _for_page(documents.overview(store))

    @app.get("/internal/jobs")
    def job_list() -> Response:
        return _for_page(documents.job_list(store, _filter(), min(MOST_LISTED, _number("limit", MOST_LISTED))))

    @app.get("/internal/jobs/<job_id>")
    def one_job(job_id: str) -> Response:
        return _for_page(documents.one_job(store, job_id))

    @app.get("/internal/jobs/<job_id>/log")
    def log_part(job_id: str) -> Response:
        """Bytes, since a part may end in the middle of a character."""
        part = documents.log_part(store, job_id, _number("attempt", 1), _number("offset", 0))
        facts = {
            "Log-Start": part.start,
            "Log-Next": part.next,
            "Log-Complete": int(part.complete),
            "Log-Note": quote(documents.harmless(part.note)),
        }
        return Response(part.data, mimetype="text/plain", headers={name: str(fact) for name, fact in facts.items()})

    @app.get("/internal/jobs/<job_id>/download")
    def whole_log(job_id: str) -> Response:
        record, attempt = selection.one_job(store, job_id), _number("attempt", 1)
        pieces = stream(store, record, attempt, None, False, lambda _: None)
        first = next(pieces, b"")  # fails now, while the status can still say so
        saved_as = {"Content-Disposition": f"attachment; filename=job-{record.id}.{attempt}.log"}
        return Response(chain([first], pieces), mimetype="text/plain", headers=saved_as)

    @app.post("/internal/<any(cancel, retry, hold, release):action>")
    def steer(action: str) -> Response:
        order = request.get_json()
        if not isinstance(order, dict) or not isinstance(order.get("ids", []), list):
            raise InputError('send {"ids": [7]} or {"batch": 2}.')
        ids = [_whole("an id", job_id) for job_id in order.get("ids", [])]
        batch = _whole("batch", order["batch"]) if "batch" in order else None
        force = order.get("force") is True
        # Asked even of root, who needs no --force on the command line: anyone with the token may be at the page.
        if not force and (owners := documents.other_owners(store, ids, batch)):
            return problem(
                "these jobs are someone else's; nothing was changed.", 409, owners=documents.harmless(owners)
            )
        return jsonify(count=len(getattr(client, action)(ids, batch=batch, force=force)))

    return app
