"""Renders a chat template, which comes with the model and is not trusted.

Jinja2's sandbox keeps it from Python's objects and from files, but not from time or memory. So
this file also runs as a script, in a process that has limits on both.
"""

import json
import resource
import subprocess
import sys
import time
from typing import Any

CPU_SECONDS = 2
MEMORY_BYTES = 512 << 20


def render(template: str, variables: dict[str, Any], most_characters: int) -> str:
    """The text, cut after `most_characters`."""
    from armrun.errors import Error

    job = json.dumps([template, variables, most_characters]).encode()
    done = subprocess.run([sys.executable, __file__], input=job, capture_output=True)
    if done.returncode == 0:
        return json.loads(done.stdout)
    lines = done.stderr.decode(errors="replace").strip().splitlines()
    cause = lines[-1] if lines else f"it runs for more than {CPU_SECONDS} s"
    raise Error(f"its chat template fails: {cause}; --raw or raw=True goes without it")


def _refuse(message: str) -> None:
    raise ValueError(message)


def _main() -> None:
    from jinja2.sandbox import ImmutableSandboxedEnvironment, SecurityError

    class Sandbox(ImmutableSandboxedEnvironment):
        def unsafe_undefined(self, obj: Any, attribute: str) -> Any:
            raise SecurityError(f"it reaches outside itself, for {attribute!r}")

    # The settings and the functions are those that templates get from `transformers`.
    sandbox = Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    sandbox.globals.update(raise_exception=_refuse, strftime_now=time.strftime)
    template, variables, most = json.load(sys.stdin)
    seconds = CPU_SECONDS + int(time.process_time())
    for kind, limit in ((resource.RLIMIT_CPU, seconds), (resource.RLIMIT_AS, MEMORY_BYTES)):
        ceiling = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (limit if ceiling < 0 else min(limit, ceiling),) * 2)
    try:
        json.dump(sandbox.from_string(template).render(variables)[:most], sys.stdout)
    except MemoryError:
        sys.exit(f"it needs more than {MEMORY_BYTES >> 20} MiB")
    except Exception as error:
        cause = str(error).replace("no loader for this environment specified", "it reads a file")
        sys.exit(" ".join(cause[:300].split()) or type(error).__name__)


if __name__ == "__main__":
    _main()
