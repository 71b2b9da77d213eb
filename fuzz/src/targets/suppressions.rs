//! Suppression files. One that parses meets a finding, whose module is what follows the first form feed.

use softib_core::errno::Errno;
use softib_core::site::{Module, Role, Site, Stack};
use softib_core::time::Instant;
use softib_fabric::event::{Event, Record};
use softib_trace::diagnosis::{Diagnosis, Suppressions};

use crate::reach::mark;
use crate::seeds::{self, Seeds};

pub fn run(bytes: &[u8]) {
    let mut parts = bytes.splitn(2, |&byte| byte == b'\x0c');
    let (file, name) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let suppressions = match Suppressions::parse(file) {
        Ok(suppressions) => suppressions,
        Err(error) => {
            mark("refused");
            return crate::assert_printable(&error.to_string());
        }
    };
    // No file can be below a device, so the symbolizer opens nothing.
    let module = Module { path: [b"/dev/null/", name].concat(), build_id: Vec::new() };
    let stack = Stack { modules: vec![module], frames: vec![(0, 1)] };
    let event =
        Event::Verb { verb: "ibv_reg_mr".into(), errno: Errno::EINVAL, reason: "no".into() };
    let sites = vec![Site { role: Role::Posted, process: "fuzz".into(), stack }];
    match Diagnosis::new(suppressions).observe(&Record { sites, ..Record::new(Instant(0), event) })
    {
        Some(finding) => {
            mark("told");
            crate::assert_printable(&finding.to_string());
        }
        None => mark(if name.is_empty() { "silenced" } else { "silenced by its library" }),
    }
}

pub fn seeds() -> Seeds {
    let kept = seeds::text_of("testdata/kept/suppressions.txt");
    let utf16 = format!("\u{feff}{kept}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [&kept, "verb_*\r\n", "verb_refuse # why", "*:l*b*net.so\x0clib/libnet.so.2"];
    texts.into_iter().map(Vec::from).chain([utf16]).collect()
}
