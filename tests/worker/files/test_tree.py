import os
import random

from abkit.worker.files import tree
from tests.support import write_files


def state(root):
    return {
        name: (info.st_mode, os.readlink(root / name) if (root / name).is_symlink() else (root / name).read_bytes())
        for name, info in tree.scan(root).items()
        if (root / name).is_symlink() or not (root / name).is_dir()
    }


def test_whatever_an_agent_does_a_restore_undoes(tmp_path):
    source, target, stamp, chance = (
        tmp_path / "source",
        tree.empty(tmp_path / "target"),
        tmp_path / "stamp",
        random.Random(0),
    )
    write_files(source, {f"{a}/{b}/file": f"{a}{b}" for a in "xy" for b in "pq"})
    (source / "link").symlink_to("x")
    for path in source.rglob("file"):
        os.utime(path, (1, 1))

    def disguised_edit(path):
        path.write_text("zz")
        os.utime(path, (1, 1))

    def swap(path):
        os.rename(target / "x", target / "z")
        os.rename(target / "y", target / "x")
        os.rename(target / "z", target / "y")

    def into(make):
        return lambda path: (tree.remove(path.parent), make(path.parent))

    damages = [disguised_edit, swap, os.unlink, lambda path: path.chmod(0o777), lambda path: path.parent.chmod(0)]
    damages += [into(os.mkfifo), into(lambda path: path.symlink_to(source)), lambda path: (path.parent / "new").mkdir()]
    listing, before, trusted = tree.scan(source), state(source), 0
    for _ in range(60):
        tree.sync(source, listing, target, trusted, lambda _: True)
        assert state(target) == before == state(source) and set(tree.scan(target)) == set(listing)
        stamp.write_text("")
        trusted = stamp.stat().st_ctime_ns
        chance.choice(damages)(target / chance.choice("xy") / chance.choice("pq") / "file")
