//! Address handles.

use softib_adapter::Adapter;
use softib_core::device::DeviceId;
use softib_core::errno::Errno;
use softib_core::route::{AddressVector, GlobalRoute, GlobalVector};
use softib_transport::{AhId, CompletionFlags};
use softib_wire::{Gid, Lid};

use super::context::Open;
use super::domain::Pd;
use super::object::{Heir, Inherit, Object, Owned, State};
use super::port;
use super::resource::Resource;
use crate::abi::{self, ibv_ah, ibv_ah_attr, ibv_global_route, ibv_wc};
use crate::runtime::guard::{Result, refusal};

pub type Ah = Object<ibv_ah, AhState>;

pub struct AhState {
    pub id: AhId,
    vector: AddressVector,
    pd: *const Pd,
}

impl AhState {
    /// A new state and its handle.
    fn new(pd: &Pd, mut vector: AddressVector) -> Result<(Self, u32)> {
        let adapter = pd.adapter()?;
        route(adapter, pd.context.device, &mut vector)?;
        let id = adapter.with(|engine, _| engine.create_ah(pd.id, &vector))?;
        Ok((Self { id, vector, pd }, pd.context.own(Resource::Ah(id))))
    }

    fn inherit(ah: &Ah, heir: &Heir) -> Result<Self> {
        // SAFETY: a domain cannot be deallocated while an address handle uses it.
        let pd = unsafe { &*ah.pd };
        heir.inherit(pd)?;
        Self::new(pd, ah.vector).map(|(state, _)| state)
    }
}

impl State<ibv_ah> for AhState {
    const INHERIT: Option<Inherit<ibv_ah, Self>> = Some(Self::inherit);
}

/// What comes before a datagram in its receive buffer.
pub type GrhBytes = [u8; 40];

pub fn from_c(c: &ibv_ah_attr) -> AddressVector {
    AddressVector {
        port: c.port_num,
        dlid: Lid(c.dlid),
        service_level: c.sl,
        source_path_bits: c.src_path_bits,
        static_rate: c.static_rate,
        global: (c.is_global != 0).then_some(GlobalVector {
            dgid: Gid(c.grh.dgid.0),
            sgid_index: c.grh.sgid_index,
            flow_label: c.grh.flow_label,
            hop_limit: c.grh.hop_limit,
            traffic_class: c.grh.traffic_class,
        }),
    }
}

pub fn to_c(address: &AddressVector) -> ibv_ah_attr {
    let GlobalVector { dgid, sgid_index, flow_label, hop_limit, traffic_class } =
        address.global.unwrap_or_default();
    let dgid = abi::Gid(dgid.0);
    ibv_ah_attr {
        grh: ibv_global_route { dgid, flow_label, sgid_index, hop_limit, traffic_class },
        dlid: address.dlid.0,
        sl: address.service_level,
        src_path_bits: address.source_path_bits,
        static_rate: address.static_rate,
        is_global: address.global.is_some().into(),
        port_num: address.port,
    }
}

/// On RoCE, Linux looks up the route to a unicast destination, and takes the hop limit from that.
pub fn route(adapter: &Adapter, device: DeviceId, vector: &mut AddressVector) -> Result<()> {
    const DEFAULT_HOP_LIMIT: u8 = 64;
    // InfiniBand needs no GRH, and so mostly spares itself the lock.
    let Some(global) = vector.global else { return Ok(()) };
    let Some((port, gid)) = adapter.with(|engine, _| engine.neighbor_of(device, vector)) else {
        return Ok(());
    };
    let (number, address) = (port.number, gid.to_ip());
    adapter.find_neighbor(port, gid).map_err(|errno| match errno {
        Errno::ETIMEDOUT => {
            refusal!(
                ETIMEDOUT,
                "dgid is {address}, which nobody has on the network of port {number}"
            )
        }
        Errno::ENETUNREACH => {
            refusal!(ENETUNREACH, "dgid is {address}, to which port {number} has no route")
        }
        other => other.into(),
    })?;
    vector.global = Some(GlobalVector { hop_limit: DEFAULT_HOP_LIMIT, ..global });
    Ok(())
}

pub fn create(pd: &Pd, attributes: &ibv_ah_attr) -> Result<*const Ah> {
    let (state, handle) = AhState::new(pd, from_c(attributes))?;
    Ok(Ah::create(pd.context, ibv_ah { context: pd.context.as_c(), pd: &pd.c, handle }, state))
}

pub fn destroy(ah: Owned<Ah>) -> Result<()> {
    let resource = Resource::Ah(ah.id);
    ah.destroy(resource, |_| ())
}

pub fn init_from_completion(
    context: Open,
    number: u8,
    completion: &ibv_wc,
    grh: Option<&GrhBytes>,
    result: &mut ibv_ah_attr,
) -> Result<()> {
    let has_grh = completion.wc_flags & u32::from(CompletionFlags::GRH.bits()) != 0;
    let global = has_grh.then(|| {
        let grh =
            grh.ok_or_else(|| refusal!(EINVAL, "the completion has a GRH, but grh is null"))?;
        port::describe(context, number, |_, port| {
            let route = GlobalRoute::of_datagram(grh, port.link_layer);
            let ours = route.dgid;
            let index = port.gid_index(ours, route.is_roce_v1);
            let index = index.ok_or_else(|| {
                refusal!(EINVAL, "the datagram went to {ours}, which is no GID of port {number}")
            })?;
            Ok(route.way_back(index))
        })
    });
    *result = to_c(&AddressVector {
        port: number,
        dlid: Lid(completion.slid),
        service_level: completion.sl,
        source_path_bits: completion.dlid_path_bits,
        static_rate: 0,
        global: global.transpose()?,
    });
    Ok(())
}

pub fn create_from_completion(
    pd: &Pd,
    completion: &ibv_wc,
    grh: Option<&GrhBytes>,
    port: u8,
) -> Result<*const Ah> {
    let mut attributes = ibv_ah_attr::default();
    init_from_completion(pd.context, port, completion, grh, &mut attributes)?;
    create(pd, &attributes)
}
