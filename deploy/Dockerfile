# From the repository's root: docker build -f deploy/Dockerfile -t loopwarden .

FROM debian:12-slim AS base
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap ca-certificates git python3 \
    && rm -rf /var/lib/apt/lists/*

FROM base AS build
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv
COPY . /src
RUN python3 -m venv /opt/loopwarden \
    && /opt/loopwarden/bin/pip install --no-cache-dir -c /src/constraints.txt /src

FROM base
RUN useradd --uid 10001 --create-home --home-dir /var/lib/loopwarden loopwarden
COPY --from=build /opt/loopwarden /opt/loopwarden
ENV PATH=/opt/loopwarden/bin:$PATH LOOPWARDEN_HOME=/var/lib/loopwarden
USER 10001
WORKDIR /var/lib/loopwarden
EXPOSE 8000
ENTRYPOINT ["loopwarden"]
CMD ["web", "--host", "0.0.0.0"]
