from benchmarks.soak import GOOD, soak
from tests.server.harness import Server


def test_a_short_soak(home, scripted):
    """Too short to judge the worker's memory: its threads are still meeting their first long prompts."""
    with Server(home, "--window", 512) as server:
        server.ready()
        figures = soak(server, 200)
        assert set(figures["outcomes"]) <= GOOD and figures["outcomes"]["answered"] > 120, figures
        assert figures["service_mb"][-1] - figures["service_mb"][0] < 10
        assert "The process that ran" in server.log
