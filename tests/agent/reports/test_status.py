"""What `status` says of the daemon."""

from tests.agent.sites import asked, cli


def test_status_sees_a_running_daemon(daemon):
    assert asked(daemon.home, "status")["daemon_running"]
    assert "Daemon       running" in cli(daemon.home, "status").stdout
