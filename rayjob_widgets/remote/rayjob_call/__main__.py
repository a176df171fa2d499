"""``python3 -m rayjob_call [TRIAL] LABEL``. The label is only for people to read."""

import json
import sys

from . import DESCRIPTION, FOLDER, LIBRARIES


def main() -> int:
    description = json.loads((FOLDER / DESCRIPTION).read_bytes())
    trial = int(sys.argv[1]) if len(sys.argv) > 2 else None
    del sys.argv[1:]
    if description["kind"] == "notebook":
        from .notebook import run_notebook

        parameters = None if trial is None else description["trials"][trial]
        return run_notebook(FOLDER / description["notebook"], parameters)
    theirs, ours = description["python"], "{}.{}".format(*sys.version_info)
    if theirs not in {None, ours}:
        sys.exit(
            f"This code was pickled by Python {theirs}, and the job has Python {ours}. "
            "Use a cluster image or a kernel of the other's version."
        )
    sys.path.insert(0, str(FOLDER / LIBRARIES))
    from .function import run_call

    del sys.path[0]
    return run_call(description, trial)


if __name__ == "__main__":
    sys.exit(main())
