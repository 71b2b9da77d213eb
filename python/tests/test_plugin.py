"""How findings decide a test's outcome. Each of these runs pytest on a suite of its own."""

import re
import shutil
import sys

import pytest


def test_errors_fail_a_test_and_hazards_a_strict_one(pytester, buggy):
    pytester.makefile(".txt", known="send_buffer_changed:reuse_a_send_buffer")
    pytester.makepyfile(f"""
        import pytest

        ERROR = ["{buggy}/failures", "wrongly", "reuse_a_send_buffer"]
        HAZARD = ["{buggy}/failures", "wrongly", "write_through_two_qps"]

        @pytest.fixture
        def late(fabric):
            yield
            fabric.run(ERROR)

        def test_error(fabric): fabric.run(ERROR)
        def test_mended(fabric): fabric.run([ERROR[0], "rightly", ERROR[2]])
        def test_hazard(fabric): fabric.run(HAZARD)
        def test_error_at_teardown(late): pass

        @pytest.mark.fabric(strict=True)
        def test_strict_hazard(fabric): fabric.run(HAZARD)

        @pytest.mark.fabric(suppress="known.txt")
        def test_suppressed(fabric): fabric.run(ERROR)

        def test_allowed(fabric):
            fabric.allow("send_buffer_changed")
            fabric.run(ERROR)
            assert [it.kind for it in fabric.findings()] == ["send_buffer_changed"]
    """)
    result = pytester.runpytest_subprocess("-rfE", "--strict-markers")
    result.assert_outcomes(passed=5, failed=2, errors=1)
    result.stdout.fnmatch_lines_random(
        [
            "FAILED *::test_error*",
            "FAILED *::test_strict_hazard*",
            "ERROR *::test_error_at_teardown*",
            "softib: error: *(send_buffer_changed)",
            "*reuse_a_send_buffer (*bugs.c:*)",
        ]
    )


def test_a_test_that_fails_by_itself_shows_the_findings(pytester):
    pytester.makepyfile("""
        import pytest

        @pytest.mark.fabric(options="--limit max_qp_wr=100")
        def test_it(fabric): fabric.run("ibv_rc_pingpong")
    """)
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(
        ["*Couldn't create QP", "*softib's findings*", "*the limit is 100*"]
    )


def test_a_suites_own_fabric_fixture_is_left_alone(pytester):
    pytester.makepyfile("""
        import pytest

        @pytest.fixture
        def fabric(): return "cotton"

        def test_it(fabric): assert fabric == "cotton"
    """)
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


@pytest.mark.parametrize(
    ("recipe", "is_in_a_run"),
    [
        ("recipes/pytest-plugin", False),
        ("recipes/pytest-plugin", True),
        ("testdata/kept/recipes", True),
    ],
)
def test_the_recipes_pass(recipe, is_in_a_run, pytester, repository, monkeypatch):
    shutil.copytree(repository / recipe, pytester.path, dirs_exist_ok=True)
    monkeypatch.setenv("PATH", f"{sys.prefix}/bin", prepend=":")
    run = ["softib", "run", "--"] * is_in_a_run
    pytester.run(*run, sys.executable, "-m", "pytest").assert_outcomes(passed=2)


def test_the_manuals_examples_pass(pytester, repository):
    page = (repository / "docs/pytest.md").read_text()
    examples = "\n".join(re.findall(r"(?s)```python\n(.*?)```", page))
    pytester.makepyfile(examples)
    outcomes = pytester.runpytest_subprocess().parseoutcomes()
    assert list(outcomes) == ["passed"]
    assert outcomes["passed"] >= examples.count("def test_") > 0
