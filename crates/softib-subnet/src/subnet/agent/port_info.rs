//! Reading and writing PortInfo, which moves a port through its states (IBTA 14.2.5.6).

use softib_core::device::{PortId, PortState};
use softib_core::rate::Speed;
use softib_wire::mad::Status;
use softib_wire::mad::smp::PortInfo;
use softib_wire::{Lid, Mtu};

use crate::subnet::network::Network;
use crate::subnet::port::{physical, port_state};

/// In the fields of enabled widths and speeds: whatever the port supports.
const ALL_WIDTHS: u8 = 0xff;
const ALL_SPEEDS: u8 = 0x0f;
const ALL_EXTENDED_SPEEDS: u8 = 0x1f;
const NO_EXTENDED_SPEED: u8 = 0x1e;

impl Network {
    /// The PortInfo of `port`, as told to a request that came in by the port `arrival`.
    pub fn port_info(&self, port: PortId, arrival: u8) -> PortInfo {
        let info = PortInfo { local_port_num: arrival, ..self[port].info };
        if self.end_port(port) == port {
            info
        } else {
            PortInfo { gid_prefix: 0, capability_mask: 0, capability_mask2: 0, ..info }
        }
    }

    /// LinkSpeedExtActive2, LinkSpeedExtSupported2 and LinkSpeedExtEnabled2, of 2, 2 and 3 bits.
    pub fn extended_speeds_2(&self, port: PortId) -> u8 {
        const XDR: u8 = 2;
        let entry = &self[port];
        let [active, supported, enabled] = [
            entry.rate.speed == Speed::Xdr,
            entry.spec.rate.speed == Speed::Xdr,
            entry.enabled_speeds() & Speed::Xdr.bit() != 0,
        ]
        .map(|has_xdr| if has_xdr { XDR } else { 0 });
        active << 5 | supported << 3 | enabled
    }

    /// Changes nothing unless every field is valid.
    pub fn set_port_info(&mut self, port: PortId, new: &PortInfo) -> Result<(), Status> {
        let mut info = self[port].info;
        let is_end_port = self.end_port(port) == port;
        if is_end_port {
            take_addresses(&mut info, new).ok_or(Status::BAD_VALUE)?;
        }
        if port.number != 0 {
            take_link_settings(&mut info, new).ok_or(Status::BAD_VALUE)?;
            check_transition(self[port].state(), new).ok_or(Status::BAD_VALUE)?;
        }
        if self[port].info != info {
            self.forwarding_changed |= self[port].info.neighbor_mtu != info.neighbor_mtu;
            self[port].info = info;
            self.mark_changed(port);
        }
        if is_end_port {
            self.set_lid(port, new.lid, if port.number == 0 { 0 } else { new.lmc });
        }
        if port.number != 0 {
            self.change_state(port, new);
        }
        Ok(())
    }

    fn change_state(&mut self, port: PortId, new: &PortInfo) {
        match (new.port_physical_state, port_state(new.port_state)) {
            (0, Some(PortState::Down)) => self.bounce(port),
            (0, Some(state)) => self.set_state(port, state),
            (0, None) => {}
            (physical::DISABLED, _) => {
                self[port].info.port_physical_state = physical::DISABLED;
                self.mark_changed(port);
                self.retrain(port);
            }
            _ => {
                self[port].info.port_physical_state = physical::POLLING;
                self.mark_changed(port);
                self.bounce(port);
            }
        }
    }
}

fn take_addresses(info: &mut PortInfo, new: &PortInfo) -> Option<()> {
    let is_allowed = |lid: Lid, old: Lid| lid.is_unicast() || lid == old;
    let is_aligned = new.lid.0.is_multiple_of(1 << new.lmc);
    (is_allowed(new.lid, info.lid)
        && is_allowed(new.master_sm_lid, info.master_sm_lid)
        && is_aligned)
        .then_some(())?;
    *info = PortInfo {
        m_key: new.m_key,
        gid_prefix: new.gid_prefix,
        master_sm_lid: new.master_sm_lid,
        master_sm_sl: new.master_sm_sl,
        m_key_lease_period: new.m_key_lease_period,
        m_key_protect_bits: new.m_key_protect_bits,
        subnet_timeout: new.subnet_timeout,
        // The counters can only be cleared.
        m_key_violations: if new.m_key_violations == 0 { 0 } else { info.m_key_violations },
        p_key_violations: if new.p_key_violations == 0 { 0 } else { info.p_key_violations },
        q_key_violations: if new.q_key_violations == 0 { 0 } else { info.q_key_violations },
        ..*info
    };
    Some(())
}

fn take_link_settings(info: &mut PortInfo, new: &PortInfo) -> Option<()> {
    let unless_zero = |new: u8, old: u8| if new == 0 { old } else { new };
    let link_speed_ext_enabled = match new.link_speed_ext_enabled {
        NO_EXTENDED_SPEED => 0,
        asked => enabled(
            asked,
            info.link_speed_ext_enabled,
            info.link_speed_ext_supported,
            ALL_EXTENDED_SPEEDS,
        )?,
    };
    *info = PortInfo {
        link_width_enabled: enabled(
            new.link_width_enabled,
            info.link_width_enabled,
            info.link_width_supported,
            ALL_WIDTHS,
        )?,
        link_speed_enabled: enabled(
            new.link_speed_enabled,
            info.link_speed_enabled,
            info.link_speed_supported,
            ALL_SPEEDS,
        )?,
        link_speed_ext_enabled,
        link_down_default_state: Some(unless_zero(
            new.link_down_default_state,
            info.link_down_default_state,
        ))
        .filter(|&state| state <= physical::POLLING)?,
        neighbor_mtu: Mtu::from_code(new.neighbor_mtu)
            .map(Mtu::code)
            .filter(|&code| code <= info.mtu_cap)?,
        operational_vls: Some(unless_zero(new.operational_vls, info.operational_vls))
            .filter(|&code| code <= info.vl_cap)?,
        vl_high_limit: new.vl_high_limit,
        vl_stall_count: new.vl_stall_count,
        hoq_life: new.hoq_life,
        local_phy_errors: new.local_phy_errors,
        overrun_errors: new.overrun_errors,
        ..*info
    };
    Some(())
}

fn enabled(asked: u8, old: u8, supported: u8, all: u8) -> Option<u8> {
    match asked {
        0 => Some(old),
        _ if asked == all => Some(supported),
        _ => (asked & !supported == 0).then_some(asked),
    }
}

/// Zero asks for no change. Only the link itself brings a port to Init, or its physical state past Disabled.
fn check_transition(state: PortState, new: &PortInfo) -> Option<()> {
    let is_valid = match (state, port_state(new.port_state)) {
        (_, None) => new.port_state == 0,
        (_, Some(PortState::Down)) => true,
        (PortState::Init, Some(PortState::Armed)) | (PortState::Armed, Some(PortState::Active)) => {
            true
        }
        _ => false,
    };
    (is_valid && new.port_physical_state <= physical::DISABLED).then_some(())
}
