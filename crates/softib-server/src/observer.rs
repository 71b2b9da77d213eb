//! How the fabric's owner hears what happens on it.

use rustix::process::Pid;
use softib_core::device::PortId;
use softib_core::route::Frame;
use softib_core::time::Instant;
use softib_fabric::event::Record;
use softib_fabric::fabric::{Excerpt, Fabric};

/// Hears what happens on a fabric.
pub trait Observer {
    fn event(&mut self, record: &Record);

    /// A packet that left or entered by `port`, if the fabric captures. A `corrupt` one had a wrong ICRC.
    fn packet(
        &mut self,
        _fabric: &Fabric,
        _time: Instant,
        _port: PortId,
        _frame: &Frame,
        _corrupt: bool,
    ) {
    }

    /// The same, for packets that went straight from one program to another.
    fn excerpt(&mut self, _time: Instant, _excerpt: &Excerpt, _corrupt: bool) {}

    /// A process has begun to use the fabric.
    fn attached(&mut self, _pid: Option<Pid>, _label: &str) {}

    /// The fabric is about to sleep or to return, so what was buffered should be written.
    fn flush(&mut self) {}

    /// Whether it wants the events that are not failures too, which cost programs time to report.
    fn wants_routine_events(&self) -> bool {
        false
    }
}

impl Observer for () {
    fn event(&mut self, _: &Record) {}
}
