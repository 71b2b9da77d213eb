//! The fields are a promise, so they are spelt out here and not derived from internal types.

use serde_json::{Value, json};
use softib_core::device::{Device, Port};
use softib_fabric::fabric::{NodeStatus, PortCounters, Status};
use softib_trace::symbols::Symbolizer;
use softib_wire::Gid;

use super::{addresses, link_name, ports, state_name};
use crate::inspection::{Inspection, to_json};

pub fn status_json(status: &Status, inspection: &Inspection) -> Value {
    let mut symbolizer = Symbolizer::default();
    let node = |node| node_json(node, inspection, &mut symbolizer);
    json!({
        "nodes": status.nodes.iter().map(node).collect::<Value>(),
        "faults": status.faults,
        "waiting_faults": status.waiting_faults,
        "failures": status.failures.iter().cloned().collect::<Value>(),
    })
}

fn node_json(node: &NodeStatus, inspection: &Inspection, symbolizer: &mut Symbolizer) -> Value {
    let activity = inspection.on_node(node.node.name.as_deref()).map(|it| to_json(it, symbolizer));
    let listeners = node
        .listeners
        .iter()
        .map(|it| json!({"address": it.address, "port": it.port, "process": it.process}));
    let connections = (node.connections.iter()).map(
        |it| json!({"local": it.local, "peer": it.peer, "state": it.state, "process": it.process}),
    );
    let queue_pairs = node.queue_pairs.iter().map(|it| {
        json!({"number": it.number, "transport": it.service, "state": it.state, "peer": it.peer, "process": it.process})
    });
    json!({
        "name": node.node.name,
        "processes": node.processes,
        "activity": activity.collect::<Value>(),
        "ports": ports(node).map(port_json).collect::<Value>(),
        "listeners": listeners.collect::<Value>(),
        "connections": connections.collect::<Value>(),
        "queue_pairs": queue_pairs.collect::<Value>(),
    })
}

fn port_json((device, port, counters): (&Device, &Port, &PortCounters)) -> Value {
    json!({
        "device": device.name,
        "number": port.id.number,
        "link_layer": link_name(port),
        "state": state_name(port),
        "guid": port.guid.to_string(),
        "lid": port.lid.0,
        "mtu": port.active_mtu.bytes(),
        "gids": port.gids.iter().filter(|&&gid| gid != Gid::ZERO).map(Gid::to_string).collect::<Value>(),
        "addresses": addresses(port),
        "counters": {
            "sent_packets": counters.sent_packets,
            "sent_bytes": counters.sent_bytes,
            "received_packets": counters.received_packets,
            "received_bytes": counters.received_bytes,
            "transmit_wait": counters.transmit_wait.as_secs_f64(),
            "ecn_marked_packets": counters.ecn_marked,
            "cnps_sent": counters.cnps_sent,
            "cnps_handled": counters.cnps_handled,
            "bad_pkeys": port.bad_pkey_count,
            "bad_qkeys": port.bad_qkey_count,
        },
    })
}
