# Cortex under its supervisor. Build from the repository's root: docker build -f config/Dockerfile .

FROM rust:1.95-bookworm AS cortex
ARG CORTEX_VERSION=0.9.1
RUN cargo install aingle_cortex --version "$CORTEX_VERSION" --locked --root /opt/cortex

FROM python:3.11-slim-bookworm AS supervisor
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY supervisor supervisor
COPY systemd systemd
RUN python -m venv /opt/supervisor && /opt/supervisor/bin/pip install --no-cache-dir .

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --create-home cortex && install -d -o cortex -g cortex /data /state
COPY --from=cortex /opt/cortex/bin/aingle-cortex /usr/local/bin/
COPY --from=supervisor /opt/supervisor /opt/supervisor
ENV PATH=/opt/supervisor/bin:$PATH
# The port that needs no token stays on the container's loopback. Others come in with a token: see docs/remote.md.
ENV CORTEX_SUPERVISOR_SUPERVISOR__REMOTE__HOST=0.0.0.0
ENV CORTEX_SUPERVISOR_CORTEX__DATA_DIR=/data
# The backups, and the record by which a lost /data is noticed.
ENV XDG_STATE_HOME=/state
USER cortex
VOLUME /data
VOLUME /state
EXPOSE 19094
HEALTHCHECK --interval=10s --timeout=10s --start-period=30s --retries=3 \
    CMD ["cortex-supervisor", "healthcheck", "--expected-status", "healthy,degraded"]
ENTRYPOINT ["cortex-supervisor"]
CMD ["run"]
