//! XRC across processes.

use crate::harness::Shell;

on_both_links! {
    a_target_serves_two_processes_and_outlives_its_creator(shell) {
        shell.compile("xrc_shared.c", "cc -libverbs");
        shell.run("xrc_shared").assert_contains("the target outlived its creator");
    }
}
