"""Finding and loading the way to the cluster."""

import base64
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from kubernetes.client import Configuration
from kubernetes.config import ConfigException, incluster_config, kube_config

from addonmgr.core.model import Json
from addonmgr.kube import plugin
from addonmgr.kube.errors import NoKubeconfig

_POD_NAMESPACE = Path(incluster_config.SERVICE_TOKEN_FILENAME).with_name("namespace")


@dataclass(frozen=True)
class Kubeconfig:
    """The files to read and the context to use. No files means the pod's service account."""

    paths: tuple[str, ...]
    context: str | None = None

    @classmethod
    def find(cls, path: str | None, context: str | None) -> "Kubeconfig":
        if path:
            return cls((path,), context)
        if listed := tuple(filter(None, os.environ.get("KUBECONFIG", "").split(os.pathsep))):
            return cls(listed, context)
        home = os.path.expanduser("~/.kube/config")
        in_pod = os.environ.get(incluster_config.SERVICE_HOST_ENV_NAME) and not context
        return cls(() if in_pod and not os.path.exists(home) else (home,), context)

    def stamp(self) -> tuple[object, ...]:
        return stamp_of(self.paths)

    def load(self) -> tuple[Any, str | None, str]:
        """The client's configuration, and the context's name and namespace."""
        # No default host: the client's own is localhost. No proxy: its rules are not kubectl's.
        configuration = Configuration(host="", proxy="")
        name = os.pathsep.join(self.paths) or "the pod's service account"
        try:
            context, namespace = self._load_files(configuration) if self.paths else _load_pod(configuration)
        except yaml.YAMLError as error:
            # The parser's message quotes the file, which holds credentials.
            line = f" at line {error.problem_mark.line + 1}" if hasattr(error, "problem_mark") else ""
            raise NoKubeconfig(f"kubeconfig {name} is not valid YAML{line}") from None
        except (ConfigException, OSError) as error:
            raise NoKubeconfig(f"cannot use kubeconfig {name}: {error}") from None
        except (AttributeError, LookupError, TypeError, ValueError):
            raise NoKubeconfig(f"{name} is not a kubeconfig; check --kubeconfig") from None
        if not configuration.host.startswith(("https://", "http://")):
            raise NoKubeconfig(f"kubeconfig {name} gives its cluster no https:// server")
        # A token file usually ends in a newline, which no header may hold.
        configuration.api_key = {kind: token.strip() for kind, token in configuration.api_key.items()}
        if not all(token.isascii() and token.isprintable() for token in configuration.api_key.values()):
            raise NoKubeconfig(f"the token of kubeconfig {name} holds a line break or other stray character")
        return configuration, context, namespace

    def _load_files(self, configuration: Any) -> tuple[str | None, str]:
        merged = kube_config.KubeConfigMerger(os.pathsep.join(self.paths))
        if merged.config is None:
            raise NoKubeconfig(
                f"no kubeconfig at {os.pathsep.join(self.paths)}; give one with --kubeconfig or KUBECONFIG"
            )
        # kubectl takes the first file's current context, and the client would take the last one's.
        current = (file.get("current-context") for file in merged.config_files.values())
        context = self.context or next(filter(None, current), None)
        known = sorted(entry["name"] for entry in merged.config.value["contexts"])
        if context not in known:
            lacks = f"context {context!r}" if context else "current context"
            raise ConfigException(f"it has no {lacks}; --context takes one of: {', '.join(known)}")
        loader = kube_config.KubeConfigLoader(merged.config, active_context=context, config_base_path=None)
        user = loader._user.value if loader._user else {}
        if user.keys() & {"as", "as-uid", "as-groups", "as-user-extra"}:
            raise ConfigException(
                "it impersonates a user, which addonmgr cannot do; give that user's own credentials"
            )
        if "tokenFile" in user:
            # kubectl prefers the file, which is the one that gets renewed.
            user.pop("token", None)
        elif user.get("exec") and not user.get("token"):
            folder = os.path.dirname(os.path.abspath(loader._user.path))
            user.update(plugin.credentials(user["exec"], _with_ca_data(loader._cluster), folder))
        user.pop("exec", None)
        loader.load_and_set(configuration)
        # After an empty token file, the client would go on anonymously.
        if "tokenFile" in user and not (configuration.api_key or configuration.cert_file):
            raise ConfigException("its token file gave no credentials")
        return context, str(loader.current_context["context"].get("namespace") or "default")


def stamp_of(paths: Iterable[str]) -> tuple[object, ...]:
    """Changes whenever one of the files does."""
    stamps = []
    for path in paths:
        with suppress(OSError):
            stat = os.stat(path)
            stamps.append((stat.st_ino, stat.st_size, stat.st_ctime_ns))
    return tuple(stamps)


def _with_ca_data(cluster: Any) -> Json:
    """A plugin is given the CA itself. A file's path starts at the kubeconfig that names the cluster."""
    facts: Json = cluster.value
    if facts.get("certificate-authority-data") or not facts.get("certificate-authority"):
        return facts
    authority = Path(cluster.path).parent / facts["certificate-authority"]
    return facts | {"certificate-authority-data": base64.b64encode(authority.read_bytes()).decode()}


def _load_pod(configuration: Any) -> tuple[None, str]:
    incluster_config.load_incluster_config(configuration)
    return None, _POD_NAMESPACE.read_text().strip() if _POD_NAMESPACE.exists() else "default"
