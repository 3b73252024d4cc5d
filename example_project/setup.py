"""Lets `scrapyd-deploy` build an egg of the project."""

from setuptools import find_packages, setup

setup(
    name="example",
    version="1.0",
    packages=find_packages(),
    entry_points={"scrapy": ["settings = example.settings"]},
)
