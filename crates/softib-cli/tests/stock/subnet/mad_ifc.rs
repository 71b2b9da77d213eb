//! The MAD_IFC mailbox of the Rust API, beside smpquery.

use std::env;

use softib::Node;
use softib::wire::adapter::{MadIfcLayout, MadIfcMailbox, MadIfcModifiers};
use softib::wire::mad::smp::{self, PortInfo};
use softib::wire::mad::{self, Attribute, Class, Header, Layout, Method};

use super::{SMALL_TREE, fabric, values};

/// Set when the test runs itself again, inside the fabric and as the fabric's user.
const INSIDE: &str = "SOFTIB_TEST_INSIDE";

#[test]
fn port_info_equals_smpquerys_and_the_m_key_modifier_is_honoured() {
    if env::var_os(INSIDE).is_some() {
        return compare();
    }
    let shell =
        fabric(&format!("{SMALL_TREE}[subnet]\nm_key = 9\nm_key_protection = 2"), "--node node3");
    shell.install(&env::current_exe().unwrap(), "stock");
    shell.run(&format!("{INSIDE}=1 stock subnet::mad_ifc::")).assert_contains("1 passed");
}

fn compare() {
    const SKIP_M_KEY_CHECK: u8 = 1;
    let (node, layout) = (Node::from_environment().unwrap(), MadIfcLayout::Mthca);
    let mut request = [0; mad::LEN];
    Header::new(Class::SUBNET, smp::CLASS_VERSION, Method::GET, PortInfo::ID)
        .emit(&mut request)
        .unwrap();
    let mailbox = MadIfcMailbox { mad: request, source: Default::default() }.to_bytes(layout);
    let run = |opcode_modifier| {
        node.mad_ifc(layout, MadIfcModifiers::from_raw(layout, opcode_modifier, 1), &mailbox)
    };
    assert!(run(0).is_err());
    let response = run(SKIP_M_KEY_CHECK).unwrap();
    let info = PortInfo::parse(&response, smp::DATA_OFFSET).unwrap();
    assert_eq!(info.m_key_violations, 1);

    // With this much debugging, smpquery also dumps the response's bytes.
    let arguments = ["-dd", "--show_keys", "--m_key", "9", "portinfo", "3"];
    let output = std::process::Command::new("smpquery").args(arguments).output().unwrap();
    let (text, dump) =
        (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    for (name, value) in [
        ("Mkey", format!("{:#018x}", info.m_key)),
        ("Lid", info.lid.to_string()),
        ("SMLid", info.master_sm_lid.to_string()),
        ("CapMask", format!("{:#x}", info.capability_mask)),
        ("MkeyViolations", info.m_key_violations.to_string()),
    ] {
        assert_eq!(values(&text, name), [value], "{text}");
    }
    let ours: String = response[smp::DATA_OFFSET..][..PortInfo::LEN]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    assert!(dump.replace([' ', '\n'], "").contains(&ours), "{ours} is not in {dump}");
}
