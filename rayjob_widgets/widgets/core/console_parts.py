"""What the table and the status panel get from a console around them."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.submit.variant import Variant
from rayjob_widgets.widgets.core.sign_in import TokenRow


@dataclass(frozen=True)
class ConsoleParts:
    # Puts a job in the form.
    edit: Callable[[AsyncJob, Variant], Coroutine[Any, Any, None]]
    token_row: TokenRow
    # Whether the form already says that the cluster fails.
    shows_failure: Callable[[], bool]
    # Whether the form already has the bar of the warm cluster with this name.
    shows_warm_cluster: Callable[[str], bool]
