import pytest

from rayjob_widgets.logs.view.styles import plain
from rayjob_widgets.logs.view.tidying import tidied
from rayjob_widgets.remote.rayjob_runner.protocol import PREFIX

RAYS = "/tmp/ray/session_1/runtime_resources/working_dir_files/_ray_pkg_0a1b"
OURS = "/tmp/ray/session_1/rayjob_widgets/0123456789abcdef/work"


@pytest.mark.parametrize("folder", [RAYS, OURS])
def test_only_a_place_in_the_code_is_shown_from_the_jobs_folder(folder):
    assert tidied(f'  File "{folder}/src/a b.py", line 3') == '  File "src/a b.py", line 3'
    assert tidied(f"{folder}/a.py:7: UserWarning: old") == "a.py:7: UserWarning: old"
    assert tidied(row := f"Saved to {folder}/model.pt") == row


def test_rays_opening_is_dimmed_without_the_runner():
    shown = tidied(f"Running entrypoint for job a-1: {PREFIX}python a.py")
    assert shown != plain(shown) == "Running entrypoint for job a-1: python a.py"
