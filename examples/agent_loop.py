"""toprope in an agent loop in another language: python3 examples/agent_loop.py 'ls' 'git push'

Each argument stands for a shell line that a model proposed. What is printed is what the model would be told.
"""

import json
import subprocess
import sys
import tempfile


def decide(checker, request):
    """A verdict in microseconds, with nothing run."""
    print(json.dumps(request), file=checker.stdin, flush=True)
    return json.loads(checker.stdout.readline())


def run(request):
    """toprope decides again, asks a person if it can, and runs the request contained."""
    with tempfile.NamedTemporaryFile("w") as file:
        print(json.dumps(request), file=file, flush=True)
        done = subprocess.run(["toprope", "run", "--request", file.name], stdin=subprocess.DEVNULL,
                              stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    return f"{done.stdout}exit status {done.returncode}"


with subprocess.Popen(["toprope", "check", "--batch"], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                      text=True) as checker:
    for line in sys.argv[1:]:
        request = {"actor": "my-agent", "capability": "process.run", "command": line}
        decision = decide(checker, request)
        print(json.dumps(f"denied: {decision['reason']}" if decision["verdict"] == "deny" else run(request)))
