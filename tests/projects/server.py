"""An OpenAI-style server with a worker, which misbehaves as FAULT says."""

import json
import os
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

FAULT = os.environ.get("FAULT", "")
WORKER = """import traceback
try:
    raise ValueError("no such backend")
except ValueError:
    for line in traceback.format_exc().splitlines():
        print("(Worker pid=7) ERROR 12-25 10:00:00 [core.py:9]", line)
"""


class Handler(BaseHTTPRequestHandler):
    def reply(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        self.reply(503 if FAULT == "never-ready" else 200, {"data": [{"id": "served"}]})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if FAULT == "dies":
            os.abort()
        if FAULT == "hangs":
            time.sleep(600)
        if "chat" not in self.path or request["model"] != "served":
            return self.reply(404, {})
        if FAULT == "500":
            subprocess.run([sys.executable, "-c", WORKER])
            return self.reply(500, {"error": "the engine is dead"})
        content = "Rome" if FAULT == "wrong" else "Paris"
        return self.reply(200, {"choices": [{"message": {"content": content}}]})


for detached in (False, True):
    child = subprocess.Popen(
        ["sh", "-c", "trap '' TERM; exec sleep 600"], start_new_session=detached
    )
    with open(os.environ["PIDS"], "a") as file:
        print(os.getpid(), child.pid, file=file)
if FAULT == "refuses":
    subprocess.run([sys.executable, "-c", WORKER])
    raise RuntimeError("Engine core initialization failed. See root cause above.")
HTTPServer(("127.0.0.1", int(sys.argv[sys.argv.index("--port") + 1])), Handler).serve_forever()
