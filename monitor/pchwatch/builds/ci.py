"""Which job of which project this is, from the variables that a CI system gives its steps."""

import re
from collections.abc import Mapping
from typing import NamedTuple

_Variables = Mapping[str, str]


class Job(NamedTuple):
    """What the CI does not say is empty."""

    project: str = ""
    builder: str = ""
    branch: str = ""
    commit: str = ""
    url: str = ""


def job_in(variables: _Variables) -> Job:
    """Jenkins comes last, since other systems set some of its variables too."""
    jobs = (each(variables) for each in (_github, _gitlab, _buildkite, _jenkins))
    return next((job for job in jobs if job.project or job.builder), Job())


def _first(variables: _Variables, *names: str) -> str:
    return next(filter(None, map(variables.get, names)), "")


def _github(variables: _Variables) -> Job:
    project, run = _first(variables, "GITHUB_REPOSITORY"), _first(variables, "GITHUB_RUN_ID")
    server = _first(variables, "GITHUB_SERVER_URL")
    return Job(
        project,
        _first(variables, "GITHUB_JOB"),
        _first(variables, "GITHUB_HEAD_REF", "GITHUB_REF_NAME"),
        _first(variables, "GITHUB_SHA"),
        f"{server}/{project}/actions/runs/{run}" if server and run else "",
    )


def _gitlab(variables: _Variables) -> Job:
    return Job(
        _first(variables, "CI_PROJECT_PATH"),
        _first(variables, "CI_JOB_NAME"),
        _first(variables, "CI_COMMIT_REF_NAME", "CI_COMMIT_BRANCH"),
        _first(variables, "CI_COMMIT_SHA"),
        _first(variables, "CI_JOB_URL", "CI_PIPELINE_URL"),
    )


def _buildkite(variables: _Variables) -> Job:
    url, job = _first(variables, "BUILDKITE_BUILD_URL"), _first(variables, "BUILDKITE_JOB_ID")
    commit = _first(variables, "BUILDKITE_COMMIT")
    return Job(
        _first(variables, "BUILDKITE_PIPELINE_SLUG"),
        _first(variables, "BUILDKITE_LABEL", "BUILDKITE_STEP_KEY"),
        _first(variables, "BUILDKITE_BRANCH"),
        "" if commit == "HEAD" else commit,
        f"{url}#{job}" if url and job else url,
    )


def _jenkins(variables: _Variables) -> Job:
    """A multibranch project has a job for each branch, whose name ends in that branch's."""
    job, branch = _first(variables, "JOB_NAME"), _first(variables, "BRANCH_NAME")
    job = job.removesuffix("/" + branch.replace("/", "%2F"))
    repository = re.fullmatch(
        r"(?:\w+://[^/]*/|[^/:]*:(?!//))([^?#]+?)(?:\.git)?/?", _first(variables, "GIT_URL")
    )
    checked_out = _first(variables, "GIT_BRANCH").removeprefix("origin/")
    return Job(
        repository[1] if repository and job else job,
        job,
        _first(variables, "CHANGE_BRANCH") or branch or checked_out,
        _first(variables, "GIT_COMMIT"),
        _first(variables, "BUILD_URL"),
    )
