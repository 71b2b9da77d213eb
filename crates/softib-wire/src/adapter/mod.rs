//! Structures that particular adapters exchange with their drivers.

mod arbel;
mod ehca;

pub use arbel::{CommandRegister, MadIfcLayout, MadIfcMailbox, MadIfcModifiers, MadIfcSource};
pub use ehca::{EhcaGrh, EhcaGrhLayout, EhcaUdAv};
