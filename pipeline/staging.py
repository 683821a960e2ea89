"""Ties staging folders to the life of a pipeline."""

import apache_beam as beam

from headrace.pipeline.job import Job
from headrace.sinks.staging import Owner, Staging


def own(pipeline: beam.Pipeline, staging: Staging) -> None:
    """Has the launcher keep the folder from other jobs' clearing, and clear it at the end."""
    job, owner = Job.of(pipeline), Owner(staging)
    # A job on another runner may outlive its launcher, whose lock would then say that it is dead.
    job.at_start(lambda: owner.start(lock=job.handle.embedded))
    job.at_end(lambda succeeded: owner.end())
