import pytest

from abkit.claude.flags import deny_rules
from abkit.errors import AbkitError
from tests.support import write_files


@pytest.mark.parametrize("permissions", ['["Bash(rm *)"]', '{"deny": "Bash(rm *)"}'])
def test_denials_of_the_wrong_shape_are_refused_and_never_dropped(tmp_path, permissions):
    write_files(tmp_path, {".claude/settings.json": f'{{"permissions": {permissions}}}'})
    with pytest.raises(AbkitError, match=r"settings\.json: permissions must be an object"):
        deny_rules([tmp_path])
