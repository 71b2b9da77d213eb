//! rdma-core's own test suite, unpatched.

use crate::harness::Shell;

/// Parts of the names of the tests that may be skipped. docs/verbs.md says why. All others must pass.
const MAY_SKIP: &[&str] = &[
    ".test_mlx5",
    ".test_efa",
    "dmabuf",
    "huge",
    "import",
    ".test_flow.",
    ".test_rss_traffic.",
    ".test_tag_matching.",
    "raw_qp_no_attr",
    "raw_qp_with_attr",
    "raw_qp_ex_no_attr",
    "raw_qp_ex_with_attr",
    "query_raw_qp",
];

/// Each test's name and verdict, from what `unittest -v` prints.
fn verdicts(report: &str) -> Vec<(&str, &str)> {
    let tests = report.split(" (tests").skip(1);
    let verdict = |text| {
        let (name, rest) = str::split_once(text, ')')?;
        Some((name, rest.split_once(" ... ")?.1.split_whitespace().next()?))
    };
    tests.filter_map(verdict).collect()
}

fn suite(shell: &Shell) {
    shell.run("cp -r /usr/share/doc/rdma-core/tests . && gunzip tests/*.gz");
    let output =
        shell.spawn("/usr/bin/python3 -W ignore tests/run_tests.py -v").within(900).succeed();
    let (passed, others): (Vec<_>, Vec<_>) =
        verdicts(&output.stderr).into_iter().partition(|(_, verdict)| *verdict == "ok");
    let may_skip = |name: &str| {
        MAY_SKIP.iter().any(|part| name.contains(part))
            || !shell.is_roce() && name.ends_with("_roce")
    };
    let unexpected: Vec<_> = others.iter().filter(|(name, _)| !may_skip(name)).collect();
    assert!(unexpected.is_empty(), "{unexpected:#?}");
    let neutral = passed.iter().filter(|(name, _)| !name.contains(".test_mlx5")).count();
    assert!(neutral >= 135, "only {neutral} vendor-neutral tests passed");
}

on_both_links! {
    rdma_cores_suite_passes(shell) { suite(shell) }
}
