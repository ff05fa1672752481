from localchat.tools.config import mcp_path
from localchat.tui.completion import suggest


def test_tool_servers_are_completed_unless_their_file_is_broken(tmp_path, monkeypatch):
    monkeypatch.setenv("LOCALCHAT_HOME", str(tmp_path))
    mcp_path().write_text('{"mcpServers": {"notes": {"command": "notes"}}}')
    assert [suggestion.text for suggestion in suggest("/tools ", {})] == ["files", "notes", "none"]
    mcp_path().write_text("{")
    assert suggest("/tools ", {}) == []
