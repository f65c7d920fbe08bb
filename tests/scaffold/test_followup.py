import json
import shutil

import pytest

from abkit.errors import AbkitError
from abkit.formats.experiment import read_config
from abkit.harness.free_check import check
from abkit.scaffold.followup import followup
from example import demo
from tests.support import EXAMPLE, hook


@pytest.fixture
def example(tmp_path, machine):
    folder = demo.lay_out(tmp_path / "demo")
    shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True)
    return folder


def test_the_follow_up_excludes_what_the_report_advises_and_check_proves_it(example, capsys):
    followup(example, None)
    restricted = example.with_name("example-restricted")
    assert list(read_config(restricted).arms) == ["concise", "trim-restricted"] and not (restricted / "raw").exists()
    check(restricted)
    assert "excluded, and left alone: cat logs/" in capsys.readouterr().out
    (restricted / "restricted" / "excluded.txt").write_text("")
    with pytest.raises(AbkitError, match="still rewrites `cat logs/"):
        check(restricted)
    with pytest.raises(AbkitError, match="must not exist"):
        followup(example, None)


@pytest.mark.skipif(not shutil.which("rtk"), reason="rtk is not on the PATH")
def test_a_real_rtk_honours_the_block_that_the_report_offers(example, capsys):
    (example / "trim-hook.json").write_text(json.dumps(hook("rtk hook claude")))
    followup(example, None)
    restricted = example.with_name("example-restricted")
    toml = restricted / "experiment.toml"
    toml.write_text(toml.read_text().replace("\nprobe = [", '\nprobe = ["git status"] # '))
    check(restricted)
    assert "excluded, and left alone: cat logs/" in capsys.readouterr().out
    assert json.loads((restricted / "restricted" / "settings.json").read_text()) == hook("rtk hook claude")
    (restricted / "restricted" / "rtk" / "config.toml").write_text("[hooks\n")
    with pytest.raises(AbkitError, match="still rewrites `cat logs/"):
        check(restricted)
