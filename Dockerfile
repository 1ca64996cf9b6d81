# The DICOM node; docs/site.md says how to run it. This file has not been built or tested.
FROM python:3.11-slim

COPY pyproject.toml constraints.txt requirements-site.txt README.md LICENSE /source/
COPY bundle /source/bundle
COPY configs /source/configs
COPY models /source/models
# The light install, without PyTorch.
RUN pip install --no-cache-dir -r /source/requirements-site.txt \
    && pip install --no-cache-dir --no-deps /source \
    && useradd --system --uid 10001 petdenoise \
    && install -d -o petdenoise -m 700 /spool

USER petdenoise
VOLUME /spool
EXPOSE 11112
# The node refuses to start on this address until --allow lists its senders.
ENTRYPOINT ["petdenoise", "serve", "--spool", "/spool", "--host", "0.0.0.0"]
