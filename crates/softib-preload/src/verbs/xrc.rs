//! XRC domains and target queue pairs. The fabric keeps both, since processes share them.

use std::os::fd::{BorrowedFd, OwnedFd};

use softib_adapter::Adapter;
use softib_core::capability::Capability;
use softib_core::errno::Errno;
use softib_fabric::fabric;
use softib_transport::xrc::{Inode, Reply, Request};
use softib_transport::{QpAttributes, QpStatus, XrcDomainId};
use softib_wire::Qpn;

use super::context::Open;
use super::object::{Object, Owned, State, Users};
use super::only_known;
use super::resource::Resource;
use crate::abi::{ibv_xrcd, ibv_xrcd_init_attr};
use crate::runtime::guard::{Result, require};

pub type Xrcd = Object<ibv_xrcd, XrcdState>;

pub struct XrcdState {
    pub id: XrcDomainId,
    pub users: Users,
    /// While this is open, no other file can take the inode's number, and with it the domain.
    _file: Option<OwnedFd>,
}

impl State<ibv_xrcd> for XrcdState {}

fn request(adapter: &Adapter, request: Request) -> Result<Reply> {
    match adapter.request(fabric::Request::Xrc(request))? {
        fabric::Reply::Xrc(reply) => Ok(reply),
        _ => Err(Errno::EPROTO.into()),
    }
}

pub fn describe(adapter: &Adapter, asking: Request) -> Result<(Qpn, QpStatus)> {
    match request(adapter, asking)? {
        Reply::Target(qpn, status) => Ok((qpn, *status)),
        _ => Err(Errno::EPROTO.into()),
    }
}

pub fn open_domain(context: Open, init: &ibv_xrcd_init_attr) -> Result<*const Xrcd> {
    const FD_AND_OFLAGS: u32 = 0b11;
    let process = context.process()?;
    context.require(Capability::Xrc)?;
    only_known("comp_mask", init.comp_mask, FD_AND_OFLAGS.into())?;
    require!(init.comp_mask == FD_AND_OFLAGS, EINVAL, "comp_mask must select both fd and oflags");
    require!(init.fd >= -1, EBADF, "fd is {}", init.fd);
    // SAFETY: it is not -1, and is only duplicated, which fails if it is not open.
    let borrowed = (init.fd != -1).then(|| unsafe { BorrowedFd::borrow_raw(init.fd) });
    let file = borrowed.map(|fd| fd.try_clone_to_owned()).transpose()?;
    let status = file.as_ref().map(rustix::fs::fstat).transpose().map_err(std::io::Error::from)?;
    let asking = Request::OpenDomain {
        device: context.device,
        file: status.map(|status| Inode { filesystem: status.st_dev, number: status.st_ino }),
        create: init.oflags & libc::O_CREAT != 0,
        exclusive: init.oflags & libc::O_EXCL != 0,
    };
    let Reply::Domain(id) = request(&process.adapter, asking)? else {
        return Err(Errno::EPROTO.into());
    };
    let place = Xrcd::reserve();
    context.own(Resource::XrcDomain(id, place.address()));
    let state = XrcdState { id, users: Users::default(), _file: file };
    Ok(place.fill(context, ibv_xrcd { context: context.as_c() }, state))
}

pub fn close_domain(domain: Owned<Xrcd>) -> Result<()> {
    domain.users.require_none("XRC domain")?;
    let resource = Resource::XrcDomain(domain.id, domain.address());
    domain.destroy(resource, |_| {})
}

pub fn modify_target(adapter: &Adapter, qpn: Qpn, change: &QpAttributes) -> Result<()> {
    request(adapter, Request::Modify(qpn, Box::new(*change))).map(drop)
}

pub fn query_target(adapter: &Adapter, qpn: Qpn) -> Result<QpStatus> {
    describe(adapter, Request::Query(qpn)).map(|(_, status)| status)
}
