"""The built wheel holds all that a crawl needs."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
SPIDER = """
import scrapy, scrapy_freshness

class Products(scrapy.Spider):
    name = "products"
    allowed_domains = ["127.0.0.1"]
    start_urls = [{url!r}]
    custom_settings = {{
        "ADDONS": {{"scrapy_freshness.Addon": 500}},
        "TELNETCONSOLE_ENABLED": False,
        "REMOTE_CONTROL_ENABLED": False,
    }}

    def parse(self, response):
        yield {{"status": response.meta["freshness_status"], "from": scrapy_freshness.__file__}}
"""


def test_a_spider_runs_from_the_wheel(site, shop, tmp_path, redis_url):
    source, installed = tmp_path / "source", tmp_path / "installed"
    shutil.copytree(ROOT / "scrapy_freshness", source / "scrapy_freshness")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('.')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("*.whl"))) as wheel:
        wheel.extractall(installed)

    def files(root):
        found = (root / "scrapy_freshness").rglob("*.*")
        return {path.relative_to(root) for path in found if path.suffix != ".pyc"}

    assert files(installed) == files(ROOT)
    (tmp_path / "products.py").write_text(SPIDER.format(url=site.url("/p/1")))
    environment = os.environ | {"PYTHONPATH": str(installed), "FRESHNESS_STORE": redis_url}
    command = [sys.executable, "-m", "scrapy", "runspider", "products.py", "-o", "-:csv"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    expected = f"new,{installed / 'scrapy_freshness' / '__init__.py'}"
    assert done.stdout.splitlines()[1:] == [expected], done.stderr
