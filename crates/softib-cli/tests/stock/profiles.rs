//! Devices that report and enforce what a real adapter does.

use crate::harness::{Port, Shell};

fn scene(shell: &Shell, options: &str, name: &str) -> String {
    shell.compile("profiles.c", "cc -D_GNU_SOURCE -libverbs -lrdmacm");
    shell.run(&format!("softib run {options} -- profiles {name}")).stdout.trim().to_owned()
}

#[test]
fn queues_are_rounded_as_the_adapters_driver_rounds_them() {
    let shell = Shell::plain();
    for (options, sizes) in [
        ("", "cq 100, send 100, receive 100 of 3, inline 16 up to 512"),
        ("--profile connectx-7", "cq 127, send 128, receive 128 of 4, inline 60 up to 828"),
        ("--profile e810", "cq 100, send 127, receive 127 of 3, inline 0 up to 101"),
        ("--profile soft-roce", "cq 127, send 100, receive 100 of 3, inline 16 up to 512"),
        (
            "--profile connectx-5 --limit max_inline_data=32",
            "cq 127, send 128, receive 128 of 4, inline 32 up to 32",
        ),
    ] {
        assert_eq!(scene(&shell, options, "sizes"), sizes, "{options}");
    }
}

#[test]
fn just_what_a_device_reports_works() {
    let shell = Shell::plain();
    for (options, lacks) in [
        ("", "lacks."),
        ("--profile connectx-5", "lacks srq-resize."),
        ("--profile connectx-7 --hide odp,mw", "lacks odp implicit-odp srq-resize mw mw-type-2."),
        ("--profile e810", "lacks odp implicit-odp atomics uc xrc srq srq-resize dm timestamps."),
        ("--profile soft-roce", "lacks odp implicit-odp xrc dm timestamps."),
        ("--hide implicit-odp --hide mw-type-2", "lacks implicit-odp mw-type-2."),
    ] {
        assert_eq!(scene(&shell, options, "capabilities"), lacks, "{options}");
    }
}

#[test]
fn an_atomic_cannot_be_posted_where_there_are_none() {
    let shell = Shell::on_fabric("--profile e810 --explain");
    let line = "ib_atomic_bw -F -n 5 -x 1 -p $PORT --use_old_post_send";
    let port = Port::claim();
    let _server = shell.serve_on(&port, line);
    shell.spawn_on(&port, &format!("! {line} 127.0.0.1")).succeed();
    shell.fabric().wait_for_output("the device has no atomic operations");
}

#[test]
fn what_ibv_devinfo_prints_of_a_profile_is_that_profile() {
    let shell = Shell::plain();
    for options in [
        "--profile connectx-7",
        "--profile connectx-5 --link roce",
        "--profile e810",
        "--profile soft-roce",
        "",
    ] {
        let first =
            shell.run(&format!("softib run --nodes a {options} -- ibv_devinfo -v | tee saved"));
        let second = shell.run("softib run --nodes a --profile saved -- ibv_devinfo -v");
        assert_eq!(first.stdout, second.stdout, "{options}");
    }
    shell.write("site.toml", "version = 1\nprofile = \"saved\"\n[[node]]\nname = \"a\"\n");
    shell.run("mkdir site && mv saved site.toml site && softib run --topology site/site.toml -- ibv_devinfo");
    let brief =
        shell.run("softib run -- ibv_devinfo > brief; ! softib run --profile brief -- true");
    brief.assert_contains("brief:1: \"softib0\" has no max_").assert_contains("mind the -v");
}

#[test]
fn only_nvidias_devices_answer_mlx5dv() {
    let shell = Shell::plain();
    assert_eq!(scene(&shell, "--profile connectx-7", "vendor"), "mlx5_0 answers");
    assert_eq!(scene(&shell, "--profile e810", "vendor"), "irdma0 declines");
    shell.run("softib run --nodes a,b --profile connectx-5 -- ibnetdiscover > cluster.net");
    assert_eq!(scene(&shell, "--topology cluster.net", "vendor"), "mlx5_0 answers");
}

#[test]
fn connectx_has_each_gid_for_both_versions_of_roce() {
    let mut shell = Shell::on_fabric(
        "--nodes a --link roce --profile connectx-7 --time-scale 20 --explain --capture all.pcapng",
    );
    let table = shell.run("ibv_devinfo -v | grep 'GID\\[' | tail -2 | tr -d ' \t'");
    assert_eq!(
        table.stdout,
        "GID[2]:0000:0000:0000:0000:0000:ffff:7f00:0101,RoCEv1\nGID[3]:::ffff:127.0.1.1,RoCEv2\n"
    );
    let framings = "softib decode --json all.pcapng | grep -o 'rocev[12]' | uniq | xargs";
    shell.pair("rping -s -C 2 -p $PORT", "rping -c -a 127.0.1.1 -C 2 -V -p $PORT");
    for index in [0, 2, 3] {
        for program in ["ibv_rc_pingpong", "ibv_ud_pingpong"] {
            shell.mirrored(&format!("{program} -n 2 -g {index} -p $PORT"));
        }
    }
    let port = Port::claim();
    let _server = shell.serve_on(&port, "ibv_rc_pingpong -g 2 -p $PORT");
    shell.spawn_on(&port, "! ibv_rc_pingpong -g 3 -p $PORT 127.0.0.1").succeed();
    shell
        .fabric()
        .wait_for_output("it is RoCE v2, but the queue pair's sgid_index selects RoCE v1");
    shell.stop_fabric();
    assert!(shell.run(framings).stdout.starts_with("rocev2 rocev1 rocev2"));
}

#[test]
fn clients_fall_back_to_verbs_on_connectx() {
    for link in ["ib", "roce"] {
        let shell = Shell::on_fabric(&format!("--link {link} --profile connectx-7"));
        shell.mirrored("ib_send_bw -F -n 50 -p $PORT");
        shell.mirrored("ib_write_lat -F -n 50 -R -p $PORT");
        let conda = crate::harness::conda_prefix().map(|it| it.join("bin/ucx_perftest"));
        for program in
            ["ucx_perftest"].into_iter().chain(conda.as_deref().and_then(|it| it.to_str()))
        {
            let pair = shell
                .mirrored(&format!("UCX_TLS=ib {program} -p $PORT -n 50 -w 5 -t tag_bw -s 65536"));
            pair.client.assert_no_complaint().assert_contains("Final:");
        }
    }
}
