//! `softib status`. Its JSON fields are a promise, so they are spelt out here and not derived from internal types.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, bail};
use serde_json::{Value, json};
use softib_proto::device::{Device, LinkLayer, Port, PortState};
use softib_proto::fabric::{NodeStatus, PortCounters, Reply, Request, Status};
use softib_wire::Gid;

use crate::options::LiveArgs;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    live: LiveArgs,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let Reply::Status(status) = args.live.connect()?.request(Request::Status)? else {
        bail!("the fabric did not answer with its status");
    };
    let mut out = io::BufWriter::new(io::stdout().lock());
    let written = if args.json {
        writeln!(out, "{}", status_json(&status))
    } else {
        write_status(&mut out, &status)
    };
    match written.and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn state_name(port: &Port) -> &'static str {
    match port.state {
        PortState::Down => "DOWN",
        PortState::Init => "INIT",
        PortState::Armed => "ARMED",
        PortState::Active => "ACTIVE",
    }
}

fn link_name(port: &Port) -> &'static str {
    match port.link_layer {
        LinkLayer::InfiniBand => "ib",
        LinkLayer::Roce => "roce",
    }
}

fn ports(node: &NodeStatus) -> impl Iterator<Item = (&Device, &Port, &PortCounters)> {
    let ports = node
        .node
        .devices
        .iter()
        .flat_map(|device| device.ports.iter().map(move |port| (device, port)));
    ports.zip(&node.counters).map(|((device, port), counters)| (device, port, counters))
}

fn addresses(port: &Port) -> Vec<String> {
    port.addresses.iter().map(|address| address.address.to_string()).collect()
}

fn status_json(status: &Status) -> Value {
    json!({
        "nodes": status.nodes.iter().map(node_json).collect::<Value>(),
        "faults": status.faults,
        "failures": status.failures.iter().cloned().collect::<Value>(),
    })
}

fn node_json(node: &NodeStatus) -> Value {
    let listeners = node
        .listeners
        .iter()
        .map(|it| json!({"address": it.address, "port": it.port, "process": it.process}));
    let connections = (node.connections.iter()).map(
        |it| json!({"local": it.local, "peer": it.peer, "state": it.state, "process": it.process}),
    );
    let queue_pairs = node.queue_pairs.iter().map(|it| {
        json!({"number": it.number, "service": it.service, "state": it.state, "peer": it.peer, "process": it.process})
    });
    json!({
        "name": node.node.name,
        "processes": node.processes,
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
        "link": link_name(port),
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
            "bad_pkeys": port.bad_pkey_count,
            "bad_qkeys": port.bad_qkey_count,
        },
    })
}

fn write_status(out: &mut impl Write, status: &Status) -> io::Result<()> {
    status.nodes.iter().try_for_each(|node| write_node(out, node))?;
    status.faults.iter().try_for_each(|rule| writeln!(out, "fault {}", rule.escape_debug()))?;
    status.failures.iter().try_for_each(|(kind, count)| writeln!(out, "failure {kind}: {count}"))
}

fn write_node(out: &mut impl Write, node: &NodeStatus) -> io::Result<()> {
    let owner = |process: &Option<String>| {
        process.as_ref().map(|name| format!(", {}", name.escape_debug())).unwrap_or_default()
    };
    writeln!(out, "node {}", node.node.name.as_deref().unwrap_or("(this host)").escape_debug())?;
    for (device, port, counters) in ports(node) {
        let lid = if port.link_layer == LinkLayer::InfiniBand {
            format!(", LID {}", port.lid)
        } else {
            String::new()
        };
        let (name, number) = (device.name.escape_debug(), port.id.number);
        let addresses =
            addresses(port).iter().fold(String::new(), |list, address| list + ", " + address);
        writeln!(
            out,
            "  port {name}/{number}: {} {}{lid}{addresses}",
            link_name(port),
            state_name(port)
        )?;
        let PortCounters { sent_packets, sent_bytes, received_packets, received_bytes, .. } =
            counters;
        writeln!(
            out,
            "    sent {sent_packets} packets, {sent_bytes} bytes; received {received_packets}, {received_bytes}"
        )?;
    }
    for process in &node.processes {
        writeln!(out, "  process {}", process.escape_debug())?;
    }
    for listener in &node.listeners {
        writeln!(out, "  listener {}{}", listener.address, owner(&listener.process))?;
    }
    for it in &node.connections {
        writeln!(
            out,
            "  connection {} to {}: {}{}",
            it.local,
            it.peer,
            it.state,
            owner(&it.process)
        )?;
    }
    for it in &node.queue_pairs {
        let peer = it.peer.map(|peer| format!(" to {peer:#x}")).unwrap_or_default();
        writeln!(
            out,
            "  QP {:#x}{peer}: {} {}{}",
            it.number,
            it.service,
            it.state,
            owner(&it.process)
        )?;
    }
    Ok(())
}
