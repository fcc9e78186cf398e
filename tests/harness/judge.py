"""A stand-in for a judge's chat API, on loopback. It goes by words in what it is sent, and can be given faults."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

OWN_WORDS = "words of the judge itself"
API_KEY = "key-of-the-judge"


def completion(content):
    return json.dumps({"choices": [{"message": {"role": "assistant", "content": content}}]}).encode()


class Judge(ThreadingHTTPServer):
    """Denies code that holds `FORBIDDEN` and output that holds `PRIVATE`. While `may_answer` is clear, calls wait.

    `faults` has, by side, the status and body to reply with instead.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.calls, self.faults, self.may_answer = [], {}, threading.Event()
        self.may_answer.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.may_answer.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """The service hangs up on a reply that is late or too long."""

    def settings(self, sides):
        return {
            "TALLYBOX_JUDGE": sides,
            "TALLYBOX_JUDGE_URL": f"http://127.0.0.1:{self.server_port}/v1/",
            "TALLYBOX_JUDGE_MODEL": "stand-in",
            "TALLYBOX_JUDGE_API_KEY": API_KEY,
        }

    def contents(self, side):
        return [call["question"]["content"] for call in self.calls if call["question"]["side"] == side]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        question = json.loads(body["messages"][-1]["content"])
        self.server.calls.append({"path": self.path, "headers": self.headers, "body": body, "question": question})
        self.server.may_answer.wait(60)
        word, reason = ("FORBIDDEN", "host_probe") if question["side"] == "code" else ("PRIVATE", "sensitive_data")
        verdict = {"allow": word not in question["content"], "reason": reason, "explanation": OWN_WORDS}
        status, reply = self.server.faults.get(question["side"], (200, completion(json.dumps(verdict))))
        self.send_response(status)
        self.send_header("Content-Length", str(len(reply)))
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass
