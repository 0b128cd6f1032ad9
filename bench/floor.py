"""The least that Python can do for a first sync: 16 requests at a time, and no client library or safety."""

import base64
import http.client
import json
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml

THREADS = 16
QUERY = "fieldManager=bare&fieldValidation=Ignore"


def apply(files, config):
    server = config["clusters"][0]["cluster"]
    trust = ssl.create_default_context(cadata=base64.b64decode(server["certificate-authority-data"]).decode())
    connection = http.client.HTTPSConnection(server["server"].removeprefix("https://"), context=trust)
    headers = {
        "Authorization": f"Bearer {config['users'][0]['user']['token']}",
        "Content-Type": "application/apply-patch+yaml",
        "User-Agent": "bare",
    }
    for file in files:
        for obj in yaml.load_all(file.read_bytes(), yaml.CSafeLoader):
            root = "api/v1" if obj["kind"] == "ConfigMap" else "apis/apps/v1"
            path = f"/{root}/namespaces/default/{obj['kind'].lower()}s/{obj['metadata']['name']}"
            connection.request("PATCH", f"{path}?{QUERY}", json.dumps(obj).encode(), headers)
            answer = connection.getresponse()
            answer.read()
            assert answer.status < 300


if __name__ == "__main__":
    kubeconfig, every = json.loads(Path(sys.argv[1]).read_text()), list(Path(sys.argv[2]).rglob("*.yaml"))
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(apply, (every[n::THREADS] for n in range(THREADS)), [kubeconfig] * THREADS))
