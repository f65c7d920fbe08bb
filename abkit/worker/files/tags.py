"""Copy tags into a workspace, for projects that take their version from `git describe`."""

from pathlib import Path

from abkit.worker.files.git import git, git_text


def copy_reachable(source: Path, commit: str, target: Path) -> None:
    """Copy the tags of the commit and its ancestors, without their messages: one written later may tell of the fix."""
    fields = "--format=%(refname:lstrip=2) %(objecttype) %(taggerdate:unix)"
    listed = git(source, "for-each-ref", fields, "--merged", commit, "refs/tags")
    tags = [line.split(b" ") for line in listed.splitlines()]
    if not tags:
        return
    revisions = b"".join(b"refs/tags/%s^{commit}\n" % name for name, _, _ in tags)
    commits = git(source, "cat-file", "--batch-check=%(objectname)", input=revisions).split()
    script = []
    for (name, kind, date), tagged in zip(tags, commits, strict=True):
        if kind == b"tag":  # `git describe` reads only annotated tags, and prefers the newest
            tagger = b"dev <dev@example.com> %s +0000" % (date or b"0")
            script.append(b"tag %s\nfrom %s\ntagger %s\ndata 0\n" % (name, tagged, tagger))
        else:
            script.append(b"reset refs/tags/%s\nfrom %s\n" % (name, tagged))
    git(target, "fast-import", "--quiet", input=b"".join(script))
    git(target, "pack-refs")


def copy_nearest(source: Path, commit: str, target: Path) -> None:
    """Put the tag from which `git describe` would name the commit on the only commit of `target`."""
    if annotated := git_text(source, "describe", "--abbrev=0", commit, check=False):
        git(target, "tag", "--message=", "--", annotated)
    elif lightweight := git_text(source, "describe", "--tags", "--abbrev=0", commit, check=False):
        git(target, "tag", "--", lightweight)
