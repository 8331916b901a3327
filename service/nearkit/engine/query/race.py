"""Timing an index against the scan on live queries, so that the quicker of the two answers."""

_HEAT = 24  # queries that each side is timed on
MOST_TIMED_AT_ONCE = 32
# Between heats, the leader answers this many times as many queries. That bounds what a slow challenger costs.
_REST, _REST_UNOPPOSED, _REST_AFTER_UPSET = 32, 8, 8
_WINNING_SHARE = 0.95  # of the leader's time
_COLD_QUERIES = 8  # a call with fewer, after the other side has run, times mostly the refilling of caches
_MOST_RACES = 1024


class Race:
    """For one kind of search.

    Threads may share it: a lost update only shifts a heat.
    """

    __slots__ = ("_has_run", "_is_warm", "_queries", "_seconds", "rest", "scan_leads")

    def __init__(self, scan_leads: bool) -> None:
        self.scan_leads, self._has_run = scan_leads, False
        self._end_heat(0)

    def _end_heat(self, rest: int) -> None:
        self.rest = (
            rest * _HEAT
        )  # queries that the leader answers before the next heat; the caller counts down
        self._seconds, self._queries, self._is_warm = [0.0, 0.0], [0, 0], [False, False]  # leader, challenger

    @property
    def is_scans_turn(self) -> bool:
        """During a heat: the leader is timed first, and then the challenger."""
        return self.scan_leads != (self._queries[0] >= _HEAT)

    def record(self, scanned: bool, queries: int, seconds: float, least_scan_seconds: float) -> None:
        """`least_scan_seconds` is per query. An index that is quicker than that has won without a contest."""
        side, spent, answered = int(scanned != self.scan_leads), self._seconds, self._queries
        # The very first call, however large, also pays for loading code and touching mapped files.
        if not self._has_run or (queries < _COLD_QUERIES and not self._is_warm[side]):
            self._has_run = self._is_warm[side] = True
            return
        spent[side] += seconds
        answered[side] += queries
        if answered[0] < _HEAT:
            return
        pace = spent[0] / answered[0]
        if not self.scan_leads and pace <= least_scan_seconds:
            self._end_heat(_REST_UNOPPOSED)
        elif answered[1] >= _HEAT or (answered[1] and spent[1] > pace * _HEAT):
            is_upset = spent[1] / answered[1] < _WINNING_SHARE * pace
            self.scan_leads ^= is_upset
            self._end_heat(_REST_AFTER_UPSET if is_upset else _REST)


class Races(dict[object, Race]):
    """By kind of search. The side that leads at first answers a whole heat before the other is tried."""

    def __init__(self, scan_leads: bool) -> None:
        self._scan_leads = scan_leads

    def __missing__(self, kind: object) -> Race:
        if len(self) > _MOST_RACES:
            self.clear()
        race = self[kind] = Race(self._scan_leads)
        return race
