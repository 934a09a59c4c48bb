# From the top of the repository: docker build -f deploy/kubernetes/Dockerfile -t IMAGE .
FROM python:3.13-slim

COPY pyproject.toml README.md /source/
COPY popscale /source/popscale
RUN pip install --no-cache-dir "/source[s3,gcs]" && rm -r /source

COPY --chmod=755 deploy/kubernetes/entrypoint.sh /usr/local/bin/
RUN entrypoint.sh --compile

USER 65534
ENTRYPOINT ["entrypoint.sh"]
CMD ["popscale", "--help"]
