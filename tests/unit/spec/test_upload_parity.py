"""A job gets the files that Ray's own packer would give it."""

import random
import zipfile

import pytest
from ray._private.runtime_env.packaging import create_package

import rayjob_widgets as rw
from rayjob_widgets.spec import job_files
from tests.support.files import write_files

NAMES = ["a", "b", "data", "a.py", "b.txt", ".env", "a b", "#c", "!d", "^", "A"]
STEPS = [*NAMES, "*", "**", "*.py", "?", "[ab]", "[!a]", "[^a]", "a*", ".*", "\\#c", "[", "***"]


def pattern(rng):
    path = "/".join(rng.choices(STEPS, k=rng.choice([1, 1, 1, 2, 3])))
    start = rng.choice(["", "", "", "!", "!", "/", "!/", " ", "./"])
    return start + path + rng.choice(["", "", "", "/", " "])


def grow(folder, rng, depth=0):
    folder.mkdir()
    for name in rng.sample(NAMES, rng.randint(0 if depth else 4, 5)):
        if depth < 3 and rng.random() < 0.5:
            grow(folder / name, rng, depth + 1)
        else:
            (folder / name).write_text(name)
    if rng.random() < 0.3:
        target = rng.choice([*sorted(folder.iterdir()), "nowhere"])
        (folder / rng.choice(["link", "link.py"])).symlink_to(target)
    for name in (".gitignore", ".rayignore"):
        if rng.random() < (0.2 if depth else 0.8):
            (folder / name).write_text("\n".join(pattern(rng) for _ in range(rng.randint(1, 5))))


def ours(scratch, **fields):
    files = job_files.scan(rw.JobSpec("true", runner=False, **fields), scratch)
    return set(zipfile.ZipFile(job_files.pack(files, scratch).packages[0]).namelist())


def rays(path, scratch, **options):
    create_package(str(path), scratch / "ray.zip", include_gitignore=True, **options)
    names = set(zipfile.ZipFile(scratch / "ray.zip").namelist())
    (scratch / "ray.zip").unlink()
    return names


def test_random_folders(tmp_path):
    compared = 0
    for seed in range(400):
        rng = random.Random(seed)
        grow(folder := tmp_path / str(seed), rng)
        excludes = [pattern(rng).strip() for _ in range(rng.randint(0, 2))]
        # Where a rule at the top matches ".", as ".*" does, Ray packs nothing at all.
        if expected := rays(folder, tmp_path, excludes=excludes):
            compared += 1
            assert ours(tmp_path, working_dir=folder, excludes=excludes) == expected, seed
    assert compared > 200


@pytest.mark.parametrize(("link", "target"), [("tools", "v2"), ("tools.py", "v2/impl.py")])
def test_a_linked_module_keeps_the_links_name(tmp_path, link, target):
    write_files(tmp_path, {"v2/impl.py": ""})
    (tmp_path / link).symlink_to(tmp_path / target)
    expected = rays(tmp_path / link, tmp_path, include_parent_dir=link == "tools")
    assert ours(tmp_path, py_modules=[tmp_path / link]) == expected
