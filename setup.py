"""Lists the packages, which pyproject.toml cannot find alone: each top folder installs inside `semlink`."""

from setuptools import find_packages, setup

setup(packages=[f"semlink.{package}" for package in find_packages(exclude=["tests", "tests.*"])])
