"""What the environment says about clusters that are at hand."""

from rayjob_widgets.backends.kuberay.api import login
from rayjob_widgets.backends.ray.address import address_in_environment
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.tracing import ignoring


def names_a_dashboard() -> bool:
    with ignoring(InvalidInputError):  # RAY_ADDRESS may be meant for ray.init().
        return address_in_environment() is not None
    return False


def is_in_kubernetes() -> bool:
    return login.is_in_a_pod()
