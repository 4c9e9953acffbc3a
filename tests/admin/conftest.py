import shutil
import subprocess

import pytest

from tests.admin.browser import open_page


@pytest.fixture
async def page(tmp_path):
    async with open_page(tmp_path / "browser") as page:
        await page.emulate(1200, "light")
        yield page
        assert page.seen("Runtime.exceptionThrown") == []


@pytest.fixture
def promtool():
    if not shutil.which("promtool"):
        pytest.skip("promtool is not on PATH: it comes with Prometheus")

    def run(*arguments, given=None):
        done = subprocess.run(["promtool", *arguments], input=given, capture_output=True, text=True, timeout=90)
        assert done.returncode == 0, done.stdout + done.stderr

    return run
