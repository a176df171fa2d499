"""Hardware profiles as OpenShift AI's page writes them: amounts are numbers or text."""

GPU_TOLERATION = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}


def add_profile(objects, name, title, *, gpus=False, annotations=None, **scheduling):
    identifiers = [
        {"identifier": "cpu", "minCount": 2, "defaultCount": "4", "maxCount": "8"},
        {"identifier": "memory", "minCount": "8Gi", "defaultCount": "16Gi"},
        *[{"identifier": "nvidia.com/gpu", "minCount": 1, "defaultCount": 1, "maxCount": 2}] * gpus,
    ]
    objects.create(
        "HardwareProfile",
        name,
        annotations={"opendatahub.io/display-name": title, **(annotations or {})},
        spec={"identifiers": identifiers, "scheduling": scheduling},
    )
