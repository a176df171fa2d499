"""Shows how much of a cluster is in use."""

from collections.abc import Iterable, Mapping

from rayjob_widgets.spec.cluster.capacity import format_amount


def usage_html(
    usage: Mapping[str, tuple[float, float]], names: Iterable[str] = ("CPU", "GPU")
) -> str:
    """``usage`` has the used and the total amount of each resource."""
    html = ""
    for name in names:
        used, total = usage.get(name, (0, 0))
        if total:
            text = f"{format_amount(name, used, with_name=False)} of {format_amount(name, total)}"
            html += (
                f' <span class="rjw-usage"><meter value="{used / total:.3f}" aria-hidden="true">'
                f"</meter> {text}</span>"
            )
    return f"{html} reserved" if html else ""
