use std::io;

use softib_core::capability::Capability;

use super::*;

const SOFT_ROCE: &str = SHIPPED[3].1;

fn no_files(_: &str) -> io::Result<Vec<u8>> {
    Err(io::ErrorKind::NotFound.into())
}

fn shipped(name: &str) -> Profile {
    Profile::find(name, &no_files).unwrap()
}

fn parse(text: &str) -> Result<Profile, Error> {
    Profile::parse("file", text.as_bytes())
}

fn lacking(model: &Model) -> String {
    let lacking = Capability::ALL.iter().filter(|it| !model.has(**it));
    lacking.map(|it| it.name()).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_shipped_profiles_lack_what_their_adapters_lack() {
    let connectx = "atomic-write flush srq-resize";
    let expected = [
        connectx,
        connectx,
        "odp implicit-odp atomics atomic-write flush uc xrc srq srq-resize dm apm timestamps",
        "odp implicit-odp atomic-write flush xrc dm timestamps",
    ];
    assert_eq!(SHIPPED.map(|(name, _)| lacking(&shipped(name).model)), expected);
}

#[test]
fn pasted_output_reads_as_the_clean_one_does() {
    for text in [
        SOFT_ROCE.replace('\t', "    ").replace('\n', " \r\n"),
        SOFT_ROCE.replace('\t', "\u{a0}"),
        format!(
            "\u{feff}root@gpu1:~# ibv_devinfo -v\nlibibverbs: Warning: x\n{SOFT_ROCE}root@gpu1:~# "
        ),
    ] {
        assert_eq!(parse(&text), Ok(shipped("soft-roce")));
    }
}

#[test]
fn of_several_devices_the_first_active_one_counts() {
    let down = SOFT_ROCE.replace("PORT_ACTIVE (4)", "PORT_DOWN (1)").replace("rxe0", "rxe7");
    assert_eq!(parse(&format!("{down}{SOFT_ROCE}")).unwrap().name, "rxe0");
    let alone = parse(&down).unwrap();
    assert_eq!((&*alone.name, alone.rate), ("rxe7", None));
}

#[test]
fn deleting_a_flags_name_hides_the_capability() {
    let profile = parse(&SOFT_ROCE.replace("\tSRQ_RESIZE\n", "")).unwrap();
    assert!(profile.model.has(Capability::Srq) && !profile.model.has(Capability::SrqResize));
    let old = parse(&SOFT_ROCE.replace("MEM_WINDOW_TYPE_2B", "Unknown flags: 0x1000000"));
    assert!(old.unwrap().model.has(Capability::Type2Windows));
}

#[test]
fn a_wrong_file_is_refused_with_its_line() {
    for (right, wrong, blamed, cause) in [
        ("max_sge:\t\t\t32", "max_sge: many", "many", "max_sge is a whole number, not \"many\""),
        ("max_sge:\t\t\t32", "max_sge: 0", "max_sge: 0", "can do nothing"),
        ("max_sge:\t\t\t32", "max_sge: 4294967296", "4294967296", "more than max_sge can hold"),
        ("max_sge:\t\t\t32", "max_sge 32", "max_sge 32", "a colon must follow max_sge"),
        ("max_sge_rd:", "max_sge: ", "max_sge: ", "already given on line"),
        ("max_qp:", "max_pq:", "hca_id", "\"rxe0\" has no max_qp"),
        ("InfiniBand (0)", "iWARP (1)", "iWARP", "but not iWARP"),
        ("rxe0", "../rxe0", "hca_id", "cannot be a name"),
        ("Ethernet", "Token Ring", "Token", "InfiniBand or Ethernet"),
        ("gid_tbl_len:\t\t1024", "gid_tbl_len: 99999", "99999", "at most 1024 entries"),
        ("hca_id:", "CA", "CA\t", "no line starts with `hca_id:`"),
    ] {
        let text = SOFT_ROCE.replace(right, wrong);
        let error = parse(&text).unwrap_err();
        let line = text.lines().position(|line| line.contains(blamed)).map(|index| index + 1);
        assert!(error.line == line && error.cause.contains(cause), "{wrong}: {error}");
    }
}

#[test]
fn no_part_of_a_file_makes_the_reader_panic() {
    let whole = (0..SOFT_ROCE.len()).filter(|&end| parse(&SOFT_ROCE[..end]).is_ok()).min();
    assert!(whole > SOFT_ROCE.find("gid_tbl_len"));
}

const MIXED: &str = r#"
version = 1
profile = "connectx-7"
limits = { max_sge = 4 }

[[node]]
name = "a"
hide = ["odp"]
device = [{}, { name = "fast" }, { link_layer = "roce" }]

[[node]]
name = "b"
profile = "e810"
limits = { max_cq = 9 }
"#;

fn names(topology: &Topology) -> Vec<&str> {
    let adapters = topology.devices.iter().filter(|device| device.host.is_some());
    adapters.map(|device| &*device.identity.name).collect()
}

#[test]
fn a_topology_gives_each_device_the_nearest_profile_and_its_own_limits_over_that() {
    let topology = Topology::parse("file", MIXED.as_bytes()).unwrap();
    assert_eq!(names(&topology), ["mlx5_0", "fast", "mlx5_2", "irdma0"]);
    let [first, _, roce, intel, switch] = &topology.devices[..] else { panic!("{topology:?}") };
    assert_eq!((first.limits.max_sge, first.limits.max_pd), (4, 1 << 23));
    assert_eq!((intel.limits.max_sge, intel.limits.max_cq), (6, 9));
    assert!(!first.identity.model.has(Capability::ImplicitOdp));
    assert_eq!(switch.ports[1].rate.to_string(), "4xNDR");
    assert_eq!((intel.ports[0].ethernet.is_some(), intel.ports[0].mtu), (true, Mtu::B1024));
    let table = roce.ports[0].ethernet.as_ref().unwrap().table();
    assert!(table.len() == 255 && table[1].is_link_local() && table[3].to_ip().is_ipv4());
}

#[test]
fn a_profile_over_a_topology_leaves_what_that_states() {
    let mut topology = Topology::parse("file", MIXED.as_bytes()).unwrap();
    topology.set_profile(&shipped("connectx-5")).unwrap();
    assert_eq!(names(&topology), ["mlx5_0", "fast", "mlx5_2", "mlx5_0"]);
    let first = &topology.devices[0];
    assert_eq!((first.identity.part_id, first.limits.max_sge), (4119, 4));
    assert!(!first.identity.model.has(Capability::Odp));
    assert!(topology.set_profile(&shipped("e810")).unwrap_err().cause.contains("only RoCE"));
}

#[test]
fn a_wrong_profile_in_a_topology_is_refused_with_its_line() {
    for (right, wrong, line, cause) in [
        ("\"e810\"", "\"e811\"", 13, "the profiles are connectx-5"),
        ("\"odp\"", "\"opd\"", 8, "no capability called \"opd\""),
        ("name = \"b\"", "name = \"b\"\nlink_layer = \"ib\"", 14, "only RoCE"),
    ] {
        let error = Topology::parse("file", MIXED.replace(right, wrong).as_bytes()).unwrap_err();
        assert!(error.line == Some(line) && error.cause.contains(cause), "{error}");
    }
}
