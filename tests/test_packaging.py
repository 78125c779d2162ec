import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))


def get_requirements(platform, machine, extra=None):
    """By package, the version specifiers of an install on this platform."""
    project = PROJECT["project"]
    extra_requirements = project["optional-dependencies"][extra] if extra else []
    environment = {"sys_platform": platform, "platform_machine": machine}
    requirements = map(Requirement, project["dependencies"] + extra_requirements)
    return {
        requirement.name: requirement.specifier
        for requirement in requirements
        if not requirement.marker or requirement.marker.evaluate(environment)
    }


def test_only_the_cuda_extra_has_torchrec_and_matching_kernels():
    assert not {"torchrec", "fbgemm-gpu"} & get_requirements("linux", "x86_64").keys()
    versions = get_requirements("linux", "x86_64", "cuda")
    assert versions["fbgemm-gpu"] == versions["torchrec"]


@pytest.mark.parametrize(
    ("platform", "machine", "unsupported"),
    [
        ("darwin", "arm64", {"faiss-cpu", "fbgemm-gpu", "torchrec"}),
        ("win32", "AMD64", {"fbgemm-gpu", "torchrec", "uvloop"}),
        ("linux", "aarch64", {"fbgemm-gpu"}),
    ],
)
def test_platform_requires_no_unsupported_package(platform, machine, unsupported):
    assert not unsupported & get_requirements(platform, machine, "cuda").keys()
