# One image for the hub's API, its Celery worker and the observing agent.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY monitor monitor
COPY workers workers
RUN python -m venv /opt/pchwatch
RUN /opt/pchwatch/bin/pip install --no-cache-dir --constraint constraints.txt ".[hub]"

FROM ${BASE}
COPY --from=build /opt/pchwatch /opt/pchwatch
ENV PATH=/opt/pchwatch/bin:$PATH
ENV PCHWATCH_LISTEN=0.0.0.0:9418
# A number, since Kubernetes cannot tell that a name is not root.
USER 10001:10001
EXPOSE 9418
CMD ["pchwatch-hub", "serve"]
