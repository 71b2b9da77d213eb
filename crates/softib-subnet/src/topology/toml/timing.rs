//! The `bandwidth` and `latency` of links and networks.

use softib_core::device::PortId;
use softib_core::time::Duration;
use softib_core::timing::LinkTiming;

use super::schema::{Link, Network, Text};
use super::{Loader, Placed, at};

const LONGEST_LATENCY: Duration = Duration::from_secs(3600);

impl Loader<'_> {
    pub(super) fn time_link(&mut self, ends: [PortId; 2], link: &Link) -> Result<(), Placed> {
        let timing = read(link.bandwidth.as_ref(), link.latency.as_ref())?;
        for end in ends {
            self.set_timing(end, timing);
        }
        Ok(())
    }

    pub(super) fn set_timing(&mut self, port: PortId, timing: LinkTiming) {
        if timing != LinkTiming::default() {
            self.builder.topology.timings.insert(port, timing);
        }
    }
}

/// That of each port's link to the network. A packet crosses two of those.
pub(super) fn of_ports_on(network: &Network) -> Result<LinkTiming, Placed> {
    let timing = read(network.bandwidth.as_ref(), network.latency.as_ref())?;
    Ok(LinkTiming { latency: timing.latency / 2, ..timing })
}

fn read(bandwidth: Option<&Text>, latency: Option<&Text>) -> Result<LinkTiming, Placed> {
    let bandwidth = bandwidth.map(|text| at(text, text.get_ref().parse())).transpose()?;
    let latency = latency.map(|text| {
        let wrong = || {
            format!(
                "{:?} is not a latency: write a time of at most an hour, as in \"50us\"",
                text.get_ref()
            )
        };
        let time = humantime::parse_duration(text.get_ref()).ok();
        at(text, time.filter(|&time| time <= LONGEST_LATENCY).ok_or_else(wrong))
    });
    Ok(LinkTiming { bandwidth, latency: latency.transpose()?.unwrap_or_default() })
}
