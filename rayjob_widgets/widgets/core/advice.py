"""Rewords the advice in errors, which names arguments of code, for a user of the widgets."""

import re

_FOR_WIDGETS = {
    "pass a fresh token=...": "paste a fresh one under Token.",
    "Pass a fresh token=...": "Paste a fresh token",
    "Pass token=..., or set RAY_AUTH_TOKEN.": "Paste it under Token.",
    "give both server= and token=.": "give both the API server and a token.",
    "or pass overwrite=True.": "or press Overwrite.",
    "give it as output_volume.": "name it under Outputs.",
    "give that as output_volume.": "name that under Outputs.",
    "Name those that should in outputs=[...].": "Name those that should under Outputs.",
    "Name them in its outputs=[...].": "Name them under its Outputs.",
    "submit a JobSpec with num_cpus=1.": "set CPUs to 1 under Resources.",
    "List it in includes,": "List it under Include,",
    "List in includes or inputs ": "List under Include or Inputs ",
    "List in includes ": "List under Include ",
    "file, or in excludes.": "file, or under Exclude.",
    "Add those that the cluster lacks: pip=": "Add those that the cluster lacks to Packages: ",
    "Pass it in env, or list it in not_secrets.": "Put it under Secrets, or list it as Not secret.",
    "is in both secrets and not_secrets.": "is under both Secrets and Not secret.",
    "Give the spec a default in params.": "Give it a value under Parameters.",
    "Leave out runner=False": 'Leave "runner": false out of More',
    "load that with JobSpec.from_file, or in the form under Code.": "load that under Code.",
    "Load it with JobSpec.from_file.": "Load it under Code.",
}
_INPUTS_AS_CODE = re.compile(r"can go as inputs=\{.*\}")


def for_a_form(message: object) -> str:
    text = _INPUTS_AS_CODE.sub("can go under Inputs", str(message))
    for advice, reworded in _FOR_WIDGETS.items():
        text = text.replace(advice, reworded)
    return text
