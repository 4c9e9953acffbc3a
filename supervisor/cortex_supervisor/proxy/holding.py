"""Waiting for Cortex, for a request's turn and for room, for as long as that is of use."""

import time
from functools import partial

from cortex_supervisor.cortex.lookups import scans_the_graph
from cortex_supervisor.policy import scans
from cortex_supervisor.policy.breaker import Breaker
from cortex_supervisor.proxy.call import ARCHIVE_AFTER, Call
from cortex_supervisor.proxy.traffic import Traffic
from cortex_supervisor.supervise.phases import View
from cortex_supervisor.upstream.pool import Pool

BEHIND = "earlier writes have not reached it yet"
SILENT = "it answers nothing"


class Holder:
    def __init__(self, view: View, traffic: Traffic) -> None:
        self._traffic = traffic
        self._view = view

    def is_scan(self, call: Call, pool: Pool) -> bool:
        return scans.is_dear(pool.scan_cost) and scans_the_graph(call.operation.route, call.operation.request)

    def may_go(self, call: Call, pool: Pool) -> bool:
        return not pool.silent and call.operation.is_turn() and not self._is_crowded(call, pool)

    async def hold(self, call: Call, breaker: Breaker) -> Pool | None:
        """The pool, if the request is to be sent now."""
        view, operation = self._view, call.operation

        def is_decided() -> bool:
            if (pool := view.pool) is None:
                return not view.worth_waiting
            return self.may_go(call, pool) or breaker.refusing or (operation.is_stuck and not operation.is_turn())

        def has_news(was_outage: bool) -> bool:
            return is_decided() or self._is_outage(call) != was_outage

        started = time.monotonic()
        while not is_decided() and (patience := self._patience(call)) > 0:
            if (is_outage := self._is_outage(call)) and not call.was_held:
                call.was_held = True
                self._traffic.held += 1
            await call.hold.until(view.changes, partial(has_news, is_outage), patience)
        call.held_seconds += time.monotonic() - started
        if (pool := view.pool) is None or pool.silent:
            call.problem = SILENT if pool else view.trouble
            return None
        if call.client.has_left():
            return None
        if not (operation.is_turn() or (operation.may_go_early and not (call.wants_the_truth or call.is_in_archive))):
            call.problem = BEHIND
            return None
        if self._is_crowded(call, pool) and not breaker.refusing:
            call.problem, call.is_crowded_out = "it is busy with other requests that read the whole graph", True
            return None
        return pool

    async def make_room(self, call: Call, size: int) -> bool:
        """For an answer that Cortex is then asked for again."""
        share = call.client.share
        await call.hold.until(self._view.changes, lambda: size <= share.room, call.time_left)
        call.is_crowded_out = not share.take(size)
        return not call.is_crowded_out

    def _patience(self, call: Call) -> float:
        left = min(call.hold.left, call.time_left)
        limit = call.settings.supervisor.hold_ms / 1000
        if call.is_in_archive and (self._is_outage(call) or not call.operation.is_turn()):
            return min(left, self._view.patience(min(limit, ARCHIVE_AFTER)))
        return min(left, self._view.patience(limit)) if self._is_outage(call) and call.has_fallback else left

    def _is_outage(self, call: Call) -> bool:
        pool = self._view.pool
        return pool is None or pool.silent or call.operation.awaits_recovery

    def _is_crowded(self, call: Call, pool: Pool) -> bool:
        return pool.scans > 0 and pool.scans >= scans.at_once(pool.scan_cost) and self.is_scan(call, pool)
