from cortex_supervisor.cortex.messages import Request
from cortex_supervisor.cortex.routes import ROUTES, Kind, id_in, lookup, with_id
from tests.support.binaries import BareCortex, real_cortex

# Cortex 0.9.1's routes, by what they do. A path with no leading slash is under /api/v1.
READS = """
    GET triples, GET triples/{id}, POST query, GET query/subjects, GET query/predicates, POST /sparql, POST sparql,
    GET stats, GET health, POST validate, GET proof/{id}, POST verify,
    POST memory/recall, POST memory/search, GET memory/stats, GET memory/checkpoints, POST memory/restore/{id},
    GET memory/index/stats, GET events, GET events/{id}/chain,
    GET proofs, GET proofs/stats, GET proofs/{id}, GET proofs/{id}/verify, POST proofs/verify/batch,
    POST skills/validate, GET agents/{id}/consistency, POST assertions/verify-batch, GET audit, GET audit/stats,
    POST auth/token, POST auth/verify,
    GET dag/tips, GET dag/stats, GET dag/action/{id}, GET dag/history, GET dag/chain, GET dag/at/{id}, GET dag/diff,
    GET dag/export, GET dag/verify/{id}, POST dag/sync, GET p2p/status, GET p2p/peers,
    GET cluster/status, GET cluster/members, GET cluster/wal/stats, POST cluster/wal/verify
"""
REPEATABLE_WRITES = """
    POST triples, POST triples/batch, DELETE triples/{id}, POST flush, POST memory/consolidate, DELETE memory/{id},
    POST memory/index/rebuild, POST events, DELETE proofs/{id}, DELETE skills/sandbox/{id}, POST dag/sync/pull
"""
HARMFUL_WRITES = """
    POST memory/remember, POST memory/checkpoint, POST proofs, POST proofs/batch, POST skills/sandbox,
    POST auth/refresh, POST auth/register, POST dag/actions, POST dag/prune, POST p2p/peers, DELETE p2p/peers/{id},
    POST cluster/join, POST cluster/leave, POST /internal/raft/append-entries, POST /internal/raft/vote,
    POST /internal/raft/snapshot, POST /internal/raft/snapshot-chunk
"""
AN_ID = "ab" * 32


def listed(text):
    pairs = map(str.split, text.split(","))
    return {(method, path if path.startswith("/") else f"/api/v1/{path}") for method, path in pairs}


def pairs_where(condition):
    return {(route.method, route.path) for route in ROUTES if condition(route)}


def test_the_table_has_all_76_routes_and_knows_which_write_and_which_must_not_be_repeated():
    assert len(ROUTES) == 76
    assert pairs_where(lambda route: route.kind is Kind.READ and route.repeatable) == listed(READS)
    assert pairs_where(lambda route: route.kind is not Kind.READ and route.repeatable) == listed(REPEATABLE_WRITES)
    assert pairs_where(lambda route: not route.repeatable) == listed(HARMFUL_WRITES)


def test_each_route_is_found_and_none_hides_another():
    for route in ROUTES:
        assert lookup(route.method, route.path.replace("{id}", AN_ID)) is route


def test_each_route_belongs_to_the_feature_of_its_prefix():
    prefixes = {
        "graph": ("triples", "query", "sparql", "/sparql", "stats"),
        "memory": ("memory/",),
        "events": ("events",),
        "p2p": ("p2p/", "dag/sync"),
    }
    for route in ROUTES:
        path = route.path.removeprefix("/api/v1/")
        assert route.feature == next((name for name in prefixes if path.startswith(prefixes[name])), "other"), route


def test_head_is_judged_as_get_and_an_unknown_route_by_its_method():
    assert lookup("HEAD", "/api/v1/triples") is lookup("GET", "/api/v1/triples")
    unknown = {method: lookup(method, "/api/v2/new") for method in ("GET", "OPTIONS", "PUT", "DELETE", "POST", "PATCH")}
    assert {route.feature for route in unknown.values()} == {"other"}
    assert [method for method, route in unknown.items() if route.kind is Kind.READ] == ["GET", "OPTIONS"]
    assert [method for method, route in unknown.items() if not route.repeatable] == ["POST", "PATCH"]


def test_an_id_is_read_as_cortex_reads_it_and_can_be_replaced():
    request = Request("GET", f"/api/v1/proofs/%41{AN_ID[1:].upper()}/verify?a=%2B")
    route = lookup(request.method, request.path)
    assert id_in(route, request) == AN_ID
    assert with_id(route, request, "new").target == "/api/v1/proofs/new/verify?a=%2B"


def test_the_real_cortex_has_each_route_with_exactly_the_methods_of_the_table(tmp_path):
    # No route takes PATCH, so Cortex runs no handler and lists the methods that the path does take.
    with BareCortex(real_cortex(), tmp_path) as cortex:
        assert cortex.http.request("PATCH", "/api/v1/no/such/route").status == 404
        for path in {route.path for route in ROUTES}:
            answer = cortex.http.request("PATCH", path.replace("{id}", AN_ID))
            assert answer.status == 405, path
            methods = set(answer.headers["Allow"].split(",")) - {"HEAD"}
            assert methods == {route.method for route in ROUTES if route.path == path}, path
