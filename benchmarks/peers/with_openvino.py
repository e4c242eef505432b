"""Serves OpenVINO GenAI's continuous batching over HTTP. It runs in its own environment."""

import json
import queue
import sys
import threading
from concurrent.futures import Future
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import numpy as np
import openvino
import openvino_genai as genai

model, port, properties = sys.argv[1], int(sys.argv[2]), json.loads(sys.argv[3])
scheduler = genai.SchedulerConfig()
scheduler.cache_size, scheduler.max_num_batched_tokens = 2, properties.pop("max_num_batched_tokens", 256)
pipeline = genai.ContinuousBatchingPipeline(model, scheduler, "CPU", properties)
arrivals: queue.Queue = queue.Queue()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        arrivals.put((json.loads(self.rfile.read(int(self.headers["content-length"]))), future := Future()))
        self.answer({"usage": {"completion_tokens": future.result()}})

    def do_GET(self) -> None:
        self.answer({})

    def answer(self, document: dict) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())


threading.Thread(target=ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever, daemon=True).start()
running, numbers = {}, count()
while True:
    while not running or not arrivals.empty():
        body, future = arrivals.get()
        config = genai.GenerationConfig(do_sample=True, top_k=body["top_k"], ignore_eos=True)
        config.num_return_sequences, config.max_new_tokens = body["n"], body["max_tokens"]
        prompt = openvino.Tensor(np.array([body["prompt"]], np.int64))
        running[future] = pipeline.add_request(next(numbers), prompt, config)
    pipeline.step()
    for future in [
        future for future, handle in running.items() if handle.get_status() != genai.GenerationStatus.RUNNING
    ]:
        future.set_result(sum(len(reply.generated_ids) for reply in running.pop(future).read_all()))
