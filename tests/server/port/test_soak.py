from benchmarks.soak import soak
from tests.server.harness import Server


def test_a_short_soak(home, scripted):
    with Server(home, "--window", 512) as server:
        server.ready()
        figures = soak(server, 200)
        assert figures["passed"] and figures["outcomes"]["answered"] > 120, figures
        assert "was killed" in server.log
