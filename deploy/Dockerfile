# From the repository's root: docker build -f deploy/Dockerfile -t flowdrop-sidecar .
FROM python:3.13-slim AS build
COPY . /source
RUN python -m venv /opt/flowdrop-sidecar \
    && /opt/flowdrop-sidecar/bin/pip install --constraint /source/deploy/requirements.txt /source

FROM python:3.13-slim
COPY --from=build /opt/flowdrop-sidecar /opt/flowdrop-sidecar
ENV PATH=/opt/flowdrop-sidecar/bin:$PATH
USER 65534:65534
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz', timeout=3)"]
ENTRYPOINT ["flowdrop-sidecar"]
CMD ["serve", "--bind", "0.0.0.0:8000"]
