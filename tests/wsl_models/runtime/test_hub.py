import http.server
import os
import subprocess
import sys
import threading

from tests.helpers import ROOT


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200)
        for name, value in {"ETag": '"a"', "X-Repo-Commit": "b" * 40, "Content-Length": "2"}.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(b"ok")


def test_a_timeout_of_years_does_not_stop_a_download(tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        mirror = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_CACHE": str(tmp_path)}
        environment = os.environ | mirror | {"HF_HUB_ETAG_TIMEOUT": "1500000000", "HF_HUB_OFFLINE": "0"}
        code = "from wsl_models.runtime.hub import fetch; print(fetch('a/b', 'backbone')[0].read_text())"
        done = subprocess.run([sys.executable, "-c", code], env=environment, cwd=ROOT, capture_output=True, text=True)
        server.shutdown()

    assert done.stdout == "ok\n", done.stderr
