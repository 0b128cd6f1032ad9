# Any base will do that has Python 3.11 or later as python3, with its venv module.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
RUN python3 -m venv /opt/addonmgr
WORKDIR /src
COPY pyproject.toml README.md ./
COPY addons addons
COPY addonmgr addonmgr
RUN /opt/addonmgr/bin/pip install --quiet --no-cache-dir . \
    && /opt/addonmgr/bin/pip uninstall --quiet --yes pip setuptools

# helm, kustomize and sops, from conda-forge.
FROM ${BASE} AS programs
RUN python3 -m venv /fetch && /fetch/bin/pip install --quiet --no-cache-dir 'py-rattler>=0.30'
WORKDIR /src
COPY addonmgr/sandbox addonmgr/sandbox
RUN bin=$(XDG_CACHE_HOME=/cache /fetch/bin/python -m addonmgr.sandbox.programs) \
    && install -D -m 755 -t /programs "$bin/helm" "$bin/kustomize" "$bin/sops"

FROM ${BASE}
COPY --from=programs /programs /usr/local/bin
COPY --from=build /opt/addonmgr /opt/addonmgr
ENV PATH=/opt/addonmgr/bin:/usr/local/bin:/usr/bin:/bin
# A number, so that the kubelet can check runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["addonmgr"]
CMD ["run"]
