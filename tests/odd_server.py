"""An MCP server over stdio that misbehaves on request. It needs no library, so it starts at once.

Its one tool is `act`, and `how` chooses what that does. It writes its process id, and each call, to the file `LOG`.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

TOOL = {"name": "act", "inputSchema": {"type": "object", "properties": {"how": {"type": "string"}}}}


def add_odd_server(log, name="odd", start="", **more):
    from localchat.tools.config import add_server

    add_server(name, {"command": sys.executable, "args": ["-S", __file__, start], "env": {"LOG": str(log)}, **more})


def logged(log):
    """The ids of the processes that have started, and the calls that have run."""
    lines = Path(log).read_text().splitlines() if Path(log).exists() else []
    return [int(line) for line in lines if line.isdigit()], [line for line in lines if not line.isdigit()]


def call(how, name="act"):
    """What a model writes."""
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': {'how': how}})}\n</tool_call>"


def _log(line):
    with Path(os.environ["LOG"]).open("a") as log:
        print(line, file=log)


def _send(**fields):
    print(json.dumps({"jsonrpc": "2.0", **fields}), flush=True)


def _act(params):
    _log(how := params["arguments"].get("how", ""))
    match how:
        case "die":
            sys.exit("it caught fire")
        case "hang":
            signal.signal(signal.SIGTERM, signal.SIG_IGN if os.environ.get("STUBBORN") else signal.SIG_DFL)
            time.sleep(600)
        case "slow":
            for step in range(6):
                time.sleep(0.3)
                progress = {"progressToken": params["_meta"]["progressToken"], "progress": step}
                _send(method="notifications/progress", params=progress)
        case "noise":
            print("Listening on stdio!\n\x1b[2J", flush=True)
        case "picture":
            return {"content": [{"type": "image", "data": os.environ.get("PICTURE", "AAAA"), "mimeType": "image/png"}]}
        case "structured":
            return {"content": [], "structuredContent": {"sum": 3}}
    texts = {"huge": "Lots of words. " * 300_000, "where": f"{Path.cwd()} {os.environ.get('GIVEN')}"}
    return {"content": [{"type": "text", "text": texts.get(how, f"did {how}")}], "isError": how == "fail"}


def _serve(start):
    _log(os.getpid())
    if start == "die":
        sys.exit("no licence key")
    if start == "hang":
        time.sleep(600)
    for request in map(json.loads, sys.stdin):
        params, reply = request.get("params", {}), {"id": request.get("id")}
        match request["method"]:
            case "initialize":
                about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "odd", "version": "1"}}
                _send(**reply, result={"protocolVersion": "2025-06-18", **about})
            case "tools/list" if not params.get("cursor"):
                _send(**reply, result={"tools": [], "nextCursor": "more"})
            case "tools/list":
                _send(**reply, result={"tools": [TOOL]})
            case "tools/call" if params["arguments"].get("how") != "refuse":
                _send(**reply, result=_act(params))
            case _ if "id" in request:
                _send(**reply, error={"code": -32601, "message": "Not here"})


if __name__ == "__main__":
    _serve(sys.argv[1])
