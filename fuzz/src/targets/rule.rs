//! Fault rules. One that parses is put into force, and meets some traffic.

use softib_core::device::{LinkLayer, NodeId};
use softib_core::route::{Frame, Route};
use softib_core::time::Instant;
use softib_core::verb::Verb;
use softib_fabric::fabric::{Fabric, Options, Request};
use softib_fabric::fault::Rule;
use softib_subnet::topology::Topology;
use softib_wire::packet::Headers;
use softib_wire::{QKey, Qpn};

use crate::reach::mark;
use crate::seeds::{self, Seeds};

/// The words that no event names. The seeds must put a rule with each of them into force.
pub const WORDS: [&str; 7] =
    ["throttle ", "remove ", "add ", "after=", "jitter=", "site=", "process="];

pub fn run(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if let Err(error) = text.parse::<Rule>() {
        crate::assert_printable(&error.to_string());
        let nearest = error.nearest.iter();
        return nearest.for_each(|rule| assert!(rule.parse::<Rule>().is_ok(), "{error}"));
    }
    let topology = Topology::star(&["a", "b", "c", "d"], LinkLayer::InfiniBand).unwrap();
    let options = Options { faults: vec![text.to_string()], ..Options::default() };
    match Fabric::new(&topology, options) {
        Ok(fabric) => {
            WORDS.into_iter().filter(|word| text.contains(word)).for_each(mark);
            exercise(fabric);
        }
        Err(error) => crate::assert_printable(&error.to_string()),
    }
}

fn exercise(mut fabric: Fabric) {
    let [a, b] = [0, 1].map(|node| fabric.subnet().node(NodeId(node)).devices[0].ports[0].clone());
    let route = Route { slid: a.lid, dlid: b.lid, ..Route::default() };
    let mut now = Instant(1);
    let data = Qpn::new(0x100);
    for qpn in [Qpn::GSI, data, Qpn::GSI, data, data] {
        let client = fabric.attach(NodeId(0), "fuzz".into());
        let headers = Headers::datagram(qpn, QKey::GSI, qpn);
        fabric.handle_frame(now, a.id, Frame { route, headers, payload: vec![1; 256] });
        for request in [Request::CheckVerb(Verb::RegMr), Request::Status] {
            let _ = fabric.handle_request(now, client, request);
        }
        now = fabric.poll_timeout().unwrap_or(now);
        fabric.handle_timeout(now);
        crate::drain(&mut fabric);
    }
}

/// All that the manual sets as code, which holds every word of the language, alone and in a rule. Then the kept rules.
pub fn seeds() -> Seeds {
    let manual = seeds::text_of("docs/faults.md").replace("PACKETS", "any").replace("PLACE", "a");
    let words = manual.split('`').filter(|word| word.len() < 40);
    let rules = words.map(|word| word.replace("VERB", "ibv_reg_mr").replace(['[', ']'], ""));
    let kept = seeds::text_of("testdata/kept/rules.txt");
    let in_rules = |word| {
        [
            format!("drop {word}"),
            format!("delay any by=1ms {word}"),
            format!("fail ibv_reg_mr {word}"),
            word,
        ]
    };
    rules.flat_map(in_rules).chain(kept.lines().map(String::from)).map(Vec::from).collect()
}
