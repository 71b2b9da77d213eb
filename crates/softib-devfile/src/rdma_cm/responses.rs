//! The fabric's replies, as the structs that librdmacm reads.

use softib_cm::ib_cm::Ece;
use softib_cm::rdma_cm::{Address, Description, Detail, IbAddress, Notification, Parameters};
use softib_core::route::AddressVector;
use softib_transport::QpAttributes;
use softib_wire::Gid;
use zerocopy::IntoBytes;

use super::abi::*;
use super::{address, paths};
use crate::uverbs::{ib_uverbs_ah_attr, ib_uverbs_global_route, ib_uverbs_qp_attr};

/// Which of the query commands asked.
#[derive(Clone, Copy)]
pub enum View {
    Route,
    Addresses,
    Paths,
    Gids,
}

/// `room` is the size of the caller's buffer.
pub fn description(description: &Description, view: View, room: usize) -> Vec<u8> {
    let Description { source, destination, sgid, dgid, pkey, space, .. } = *description;
    let as_ib = |address: Option<Address>, gid: Gid| match address {
        Some(Address::Ib(_)) => address,
        _ => {
            let service_id = space.service_id(address.map_or(0, Address::port));
            Some(Address::Ib(IbAddress::new(gid, pkey, service_id)))
        }
    };
    match view {
        View::Route => route(description).as_bytes().to_vec(),
        View::Addresses => addresses(description, source, destination),
        View::Gids => addresses(description, as_ib(source, sgid), as_ib(destination, dgid)),
        View::Paths => {
            let header =
                rdma_ucm_query_path_resp { num_paths: description.paths.len() as u32, reserved: 0 };
            let fitting = room.saturating_sub(size_of_val(&header)) / size_of::<ib_path_rec_data>();
            let records: Vec<_> =
                description.paths.iter().take(fitting).map(paths::packed).collect();
            [header.as_bytes(), records.as_bytes()].concat()
        }
    }
}

/// The count of all the records, and as many of them as fit in `room`.
pub fn services(records: &[Vec<u8>], room: usize) -> Vec<u8> {
    let mut response = (records.len() as u32).as_bytes().to_vec();
    response.resize(SERVICES_OFFSET, 0);
    for record in records {
        if response.len() + record.len() <= room {
            response.extend(record);
        }
    }
    response
}

/// The node GUID, the port's number and the device's index.
fn device_of(description: &Description) -> (u64, u8, u32) {
    description.port.map_or((0, 0, 0), |(port, guid, index)| (guid.0.to_be(), port.number, index))
}

fn addresses(
    description: &Description,
    source: Option<Address>,
    destination: Option<Address>,
) -> Vec<u8> {
    let (node_guid, port_num, ibdev_index) = device_of(description);
    let ((src_addr, src_size), (dst_addr, dst_size)) =
        (address::write(source), address::write(destination));
    let response = rdma_ucm_query_addr_resp {
        node_guid,
        port_num,
        pkey: description.pkey.0.to_be(),
        src_size,
        dst_size,
        src_addr,
        dst_addr,
        ibdev_index,
        ..Default::default()
    };
    response.as_bytes().to_vec()
}

fn route(description: &Description) -> rdma_ucm_query_route_resp {
    let (node_guid, port_num, ibdev_index) = device_of(description);
    let short = |address| *address::write(address).0.first_chunk().unwrap_or(&[0; _]);
    let mut response = rdma_ucm_query_route_resp {
        node_guid,
        src_addr: short(description.source),
        dst_addr: short(description.destination),
        num_paths: description.paths.len() as u32,
        port_num,
        ibdev_index,
        ..Default::default()
    };
    // Before there is a path, the first record still carries the addresses.
    let first = &mut response.ib_route[0];
    (first.sgid, first.dgid) = (description.sgid.0, description.dgid.0);
    first.pkey = description.pkey.0.to_be();
    for (record, path) in response.ib_route.iter_mut().zip(&description.paths) {
        *record = paths::unpacked(path);
    }
    response
}

fn address_vector(address: AddressVector) -> ib_uverbs_ah_attr {
    let global = address.global.unwrap_or_default();
    ib_uverbs_ah_attr {
        grh: ib_uverbs_global_route {
            dgid: global.dgid.0,
            flow_label: global.flow_label,
            sgid_index: global.sgid_index,
            hop_limit: global.hop_limit,
            traffic_class: global.traffic_class,
            reserved: 0,
        },
        dlid: address.dlid.0,
        sl: address.service_level,
        src_path_bits: address.source_path_bits,
        static_rate: address.static_rate,
        is_global: address.global.is_some().into(),
        port_num: address.port,
        reserved: 0,
    }
}

pub fn qp_attributes(ours: &QpAttributes) -> ib_uverbs_qp_attr {
    let alternate = ours.alternate.unwrap_or_default();
    ib_uverbs_qp_attr {
        qp_attr_mask: ours.mask().bits(),
        qp_state: ours.state.unwrap_or_default() as u32,
        path_mtu: ours.path_mtu.map_or(0, |mtu| mtu.code().into()),
        path_mig_state: ours.migration.unwrap_or_default() as u32,
        qkey: ours.qkey.unwrap_or_default().0,
        rq_psn: ours.rq_psn.unwrap_or_default().get(),
        sq_psn: ours.sq_psn.unwrap_or_default().get(),
        dest_qp_num: ours.dest_qpn.unwrap_or_default().get(),
        qp_access_flags: ours.access.unwrap_or_default().bits(),
        ah_attr: address_vector(ours.address.unwrap_or_default()),
        alt_ah_attr: address_vector(alternate.address),
        pkey_index: ours.pkey_index.unwrap_or_default(),
        alt_pkey_index: alternate.pkey_index,
        max_rd_atomic: ours.max_rd_atomic.unwrap_or_default(),
        max_dest_rd_atomic: ours.max_dest_rd_atomic.unwrap_or_default(),
        min_rnr_timer: ours.min_rnr_timer.unwrap_or_default(),
        port_num: ours.port.unwrap_or_default(),
        timeout: ours.timeout.unwrap_or_default(),
        retry_cnt: ours.retry_count.unwrap_or_default(),
        rnr_retry: ours.rnr_retry.unwrap_or_default(),
        alt_port_num: alternate.port,
        alt_timeout: alternate.timeout,
        ..Default::default()
    }
}

pub fn event(notification: &Notification) -> rdma_ucm_event_resp {
    let Notification { uid, id, kind, status, ref detail } = *notification;
    let mut response =
        rdma_ucm_event_resp { uid, id: id.0, event: kind as u32, status, ..Default::default() };
    let mut put = |bytes: &[u8], Ece { vendor_id, options }| {
        response.param[..bytes.len()].copy_from_slice(bytes);
        response.ece = rdma_ucm_ece { vendor_id, attr_mod: options };
    };
    match detail {
        Detail::None => {}
        Detail::Argument(argument) => put(argument.as_bytes(), Ece::default()),
        Detail::Connection(parameters) => put(connection(parameters).as_bytes(), parameters.ece),
        Detail::Datagram(parameters, address) => {
            let rdma_ucm_conn_param { qp_num, qkey, private_data, private_data_len, .. } =
                connection(parameters);
            let ah_attr = address_vector(address.unwrap_or_default());
            let datagram = rdma_ucm_ud_param {
                qp_num,
                qkey,
                ah_attr,
                private_data,
                private_data_len,
                reserved: [0; _],
            };
            put(datagram.as_bytes(), parameters.ece);
        }
    }
    response
}

fn connection(parameters: &Parameters) -> rdma_ucm_conn_param {
    let mut private_data: PrivateData = [0; _];
    for (to, from) in private_data.iter_mut().zip(&parameters.private_data) {
        *to = *from;
    }
    rdma_ucm_conn_param {
        qp_num: parameters.qpn.get(),
        qkey: parameters.qkey.0,
        private_data,
        private_data_len: parameters.private_data.len() as u8,
        srq: parameters.srq.into(),
        responder_resources: parameters.responder_resources,
        initiator_depth: parameters.initiator_depth,
        flow_control: parameters.flow_control.into(),
        retry_count: parameters.retry_count,
        rnr_retry_count: parameters.rnr_retry_count,
        valid: 0,
    }
}
