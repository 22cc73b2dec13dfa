"""A small PyTorch training for the daily loop: it saves on its warning, goes on from there, and serves its progress.

jobtracker submit --image IMAGE --code examples/training --collect out \
    --time 10m --signal USR1@1m --continue 5 -- python train.py --steps 100000
"""

import argparse
import json
import signal
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=1000)
parser.add_argument("--lr", type=float, default=0.05)
parser.add_argument("--pause", type=float, default=0.01, help="seconds after each step, to stand in for real work")
options = parser.parse_args()

out = Path("out")
out.mkdir(exist_ok=True)
model, progress = torch.nn.Linear(1, 1), {"step": 0, "loss": None}
if (out / "checkpoint.pt").exists():
    saved = torch.load(out / "checkpoint.pt")
    model.load_state_dict(saved["model"])
    progress["step"] = saved["step"]
optimizer = torch.optim.SGD(model.parameters(), lr=options.lr)


class Progress(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(progress).encode())

    def log_message(self, *_):
        pass


threading.Thread(target=HTTPServer(("127.0.0.1", 6006), Progress).serve_forever, daemon=True).start()
warned = threading.Event()
signal.signal(signal.SIGUSR1, lambda *_: warned.set())
print(f"starting at step {progress['step']}")

while progress["step"] < options.steps and not Path("enough").exists():
    x = torch.randn(64, 1)
    loss = torch.nn.functional.mse_loss(model(x), 3 * x + 1)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    progress.update(step=progress["step"] + 1, loss=loss.item())
    # It goes on after saving: only a job that reaches its limit is continued.
    if warned.is_set():
        warned.clear()
        torch.save({"model": model.state_dict(), "step": progress["step"]}, out / "checkpoint.pt")
        print(f"saved step {progress['step']}")
    time.sleep(options.pause)

torch.save(model.state_dict(), out / "model.pt")
print(f"learnt y = {model.weight.item():.1f} x + {model.bias.item():.1f}")
