"""The manual's nginx example, in front of two servers."""

import copy
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest


@pytest.mark.skipif(not shutil.which("nginx"), reason="nginx is not installed")
def test_a_conversation_keeps_its_replica_unless_that_is_busy_or_dead(serve_probe, tmp_path):
    replicas = {name: serve_probe("--alias", name, "--max-queue-depth", "0") for name in ("a", "b")}
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    example = re.search(r"```nginx\n(.*?)```", Path("docs/serving.md").read_text(), re.DOTALL)[1]
    for written, real in {8081: replicas["a"].port, 8082: replicas["b"].port, 8080: port}.items():
        example = example.replace(f":{written}", f":{real}")
    folders = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    alone = "daemon off; master_process off; user root; pid pid; events {}"  # only root heeds `user`
    settings = f"{alone} http {{ access_log off; {folders} {example} }}"
    (tmp_path / "nginx.conf").write_text(settings)
    router = copy.copy(replicas["a"])
    router.port = port

    def replica_of(session):
        body = router.question(max_tokens=4, max_denoising_steps=1)
        return router.post("/v1/chat/completions", body, headers={"X-Session-Id": str(session)}).json["model"]

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(["nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            router.wait_until(listens)
            homes = [replica_of(session) for session in range(20)]
            assert set(homes) == {"a", "b"} and homes == [replica_of(session) for session in range(20)]
            session = homes.index("a")
            busy = replicas["a"].occupy()
            assert replica_of(session) == "b"
            busy.close()
            router.wait_until(lambda: replica_of(session) == "a")
            replicas["a"].stop()
            assert replica_of(session) == "b"
        finally:
            nginx.terminate()
