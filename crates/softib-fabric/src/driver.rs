//! What passes between an engine and its fabric, be the engine in a program's adapter or in the simulator.

use softib_core::device::PortId;
use softib_core::route::Frame;
use softib_core::time::Instant;
use softib_transport::{Arrival, Engine, Event, Notification, xrc};

use crate::fabric::{Notice, Request};

/// What an engine has for others.
#[derive(Debug)]
pub enum EngineOutput {
    Request(Request),
    /// For the program.
    Notification(Notification),
    /// For the fabric, if anyone there wants it.
    Event(Event),
}

/// A single packet that has come whole.
pub fn arrival(port: PortId, Frame { route, headers, payload }: &Frame) -> Arrival<'_> {
    Arrival { port, route, headers, length: payload.len() as u32, run: None }
}

/// Acts on a notice, and returns the packets that came with it for the engine to take in.
#[must_use]
pub fn handle_notice(engine: &mut Engine, now: Instant, notice: Notice) -> Vec<(PortId, Frame)> {
    match notice {
        Notice::Device(device) => engine.update_device(*device),
        Notice::Faults(faults) => faults.apply_to(engine),
        Notice::Schedule { chooser, has_secret_keys } => {
            engine.follow_schedule(*chooser, has_secret_keys)
        }
        Notice::FailSrqs => engine.fail_srqs(now),
        Notice::Xrc(notice) => return engine.handle_xrc_notice(notice),
        // It asks about the program's threads, of which the engine knows nothing.
        Notice::Inspect => {}
    }
    Vec::new()
}

/// A borrowed XRC target goes back first: whoever learns of its receive may destroy it at once.
pub fn poll_output(engine: &mut Engine) -> Option<EngineOutput> {
    if let Some(target) = engine.poll_xrc_return() {
        return Some(EngineOutput::Request(Request::Xrc(xrc::Request::Return(target))));
    }
    let notification = engine.poll_notification().map(EngineOutput::Notification);
    notification.or_else(|| {
        Some(match engine.poll_event()? {
            Event::Chosen(choice) => EngineOutput::Request(Request::Report(choice.into())),
            event @ Event::FirstRequest { .. } => {
                EngineOutput::Request(Request::Report(event.into()))
            }
            event => EngineOutput::Event(event),
        })
    })
}
