# A worker image for Dataflow or Flink. It has not been built or run: see docs/running.md.
# The versions of Python and Beam must be those of the program that launches the job.
ARG PYTHON=3.11
ARG BEAM=2.79.0
FROM apache/beam_python${PYTHON}_sdk:${BEAM}

ARG BEAM
COPY dist/headrace-*.whl /tmp/wheels/
RUN pip install --no-cache-dir "apache-beam==${BEAM}" /tmp/wheels/*.whl && rm -r /tmp/wheels
