//! Faults on demand: the rule language, and the rules in force.

mod adapter;
mod call;
mod error;
mod event;
mod injector;
mod loss;
mod parse;
mod rule;
mod tracer;
mod traffic;
mod value;

pub use adapter::AdapterFaults;
pub use call::{Call, SiteHash};
pub use error::Error;
pub use event::{Event, Packet};
pub use injector::{CallVerdict, Injector, PacketPath, Places, Ports, Verdict};
pub use loss::{Loss, LossDraws};
pub use rule::{Action, CallEffect, Rule};
pub use traffic::Traffic;
