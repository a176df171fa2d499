"""These tests need codeflare-sdk, which tests/run-oldest and tests/run-workbench install."""

from importlib.util import find_spec

collect_ignore_glob = [] if find_spec("codeflare_sdk") else ["test_*.py"]
