"""An OpenAI-style server that answers "What is A + B?" with a norm, whose kernel must be right."""

import json
import re
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

import torch

from llm_kernels import ops


def add(a, b):
    """The norm of a row of ones is its weight. A dropped tail spoils the sums from 100 up."""
    ones = torch.ones(1, 16, device="cuda")
    return round(float(ops.rms_norm(ones, ones[0] * (a + b), 0.0)[0, 0]))


class Handler(BaseHTTPRequestHandler):
    def reply(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        self.reply({"data": [{"id": "adder"}]})

    def do_POST(self):
        prompt = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["prompt"]
        a, b = (re.findall(r"What is (\d+) \+ (\d+)", prompt) or [(0, 0)])[-1]
        self.reply({"choices": [{"index": 0, "text": f" #### {add(int(a), int(b))}"}]})


HTTPServer(("127.0.0.1", int(sys.argv[-1])), Handler).serve_forever()
