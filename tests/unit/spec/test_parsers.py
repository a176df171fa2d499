"""Whatever a user types, only our own errors come out. benchmarks/parsers.py shows the time."""

import random
from contextlib import suppress

import pytest

import rayjob_widgets as rw
from tests.support.parsers import PARSERS, PIECES


@pytest.mark.parametrize("name", PARSERS)
def test_only_our_errors_come_out(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = random.Random(name)
    for _ in range(300):
        text = "".join(rng.choices(PIECES, k=rng.choice([1, 2, 3, 5, 12])))
        try:
            with suppress(rw.RayJobError):
                PARSERS[name](text)
        except Exception as error:
            pytest.fail(f"{text!a} raised {error!a}")


def test_a_placeholder_for_an_address_is_named():
    with pytest.raises(rw.InvalidInputError, match="placeholder"):
        rw.RayJobClient("http://<head-node-ip>:8265")


@pytest.mark.parametrize("field", ["memory", "num_cpus", "nodes"])
@pytest.mark.parametrize("amount", [10**400, 10**5000, "1e400"], ids=["400", "5000", "text"])
def test_a_huge_amount_is_refused(field, amount):
    with pytest.raises(rw.InvalidInputError):
        rw.JobSpec("true", **{field: amount})


def test_amounts_may_have_exponents():
    spec = rw.JobSpec("true", num_cpus="5E-01", memory="1e9")
    assert (spec.num_cpus, spec.memory) == (0.5, 10**9)


def test_references_cannot_expand_without_end():
    lines = ["A=" + "x" * 1000, *["A=" + "${A}" * 90] * 100]
    with pytest.raises(rw.InvalidInputError, match="over the limit"):
        rw.JobSpec("true", env="\n".join(lines))


def test_json_numbers_stay_as_written(tmp_path):
    (path := tmp_path / "job.json").write_text(
        '{"version": 1,\n\t"entrypoint": "echo \\ud83d\\ude00", "memory": 1e9, "env": {"A": 1e3}}'
    )
    spec = rw.JobSpec.from_file(path)
    assert (spec.entrypoint, spec.memory, spec.env) == ("echo 😀", 10**9, {"A": "1e3"})


def test_stars_cannot_make_a_pattern_endless(tmp_path):
    (tmp_path / ("a" * 60)).touch()
    assert rw.JobSpec("true", working_dir=tmp_path, excludes=["*" * 4000 + "b"]).check() == []
    [problem] = rw.JobSpec("true", working_dir=tmp_path, excludes=["*a" * 40 + "b"]).check()
    assert "limit of 12 stars" in problem.message
