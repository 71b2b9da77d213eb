//! The capabilities that a queue pair is granted, and those that an adapter has no room for.

use softib_core::device::{Device, Limits};
use softib_core::model::Driver;

use crate::attributes::{Capabilities, QpKind, SendOperations};
use crate::event::Refusal;
use crate::work::Sge;

/// A ConnectX send queue is made of blocks of this size, and its `max_qp_wr` counts them, not requests.
const BLOCK: u32 = 64;
const MAX_BLOCKS: u32 = 1 << 15;
/// Requests are made of segments of this size.
const SEGMENT: u32 = 16;
/// What comes before inline data.
const INLINE_HEADER: u32 = 4;
/// The largest send request of a ConnectX.
const MAX_WQE: u32 = 1024;

/// An irdma queue is a ring of up to this many quanta of 32 bytes.
const MAX_QUANTA: u32 = 1 << 15;
/// What it keeps for itself of a send queue's.
const RESERVED_QUANTA: u32 = 258;

/// What a queue pair gets on `device`, which rounds as its model's driver does.
pub(crate) fn grant(
    (kind, operations): (QpKind, SendOperations),
    asked: Capabilities,
    has_receive_queue: bool,
    device: &Device,
) -> Result<Capabilities, Refusal> {
    let limits = &device.limits;
    let least = grant_least(asked, has_receive_queue, limits)?;
    match device.model.rounding {
        Driver::Softib | Driver::Mlx4 => {
            check_send_queue_size(kind, operations, &asked, limits).map(|()| least)
        }
        Driver::Mlx5 => {
            check_send_queue_size(kind, operations, &asked, limits)?;
            round_as_mlx5(
                header_bytes(kind, operations),
                Capabilities { max_inline_data: asked.max_inline_data, ..least },
                limits,
            )
        }
        Driver::Irdma => {
            round_as_irdma(Capabilities { max_inline_data: asked.max_inline_data, ..least }, limits)
        }
        // Its scatter entries and its inline data share one area.
        Driver::Rxe => {
            let fitting = (least.max_inline_data / SEGMENT).min(limits.max_sge);
            Ok(Capabilities { max_send_sge: least.max_send_sge.max(fitting), ..least })
        }
    }
}

/// How many entries a completion queue gets. A size that will be refused stays as it is.
pub(crate) fn cq_entries(asked: u32, device: &Device) -> u32 {
    match device.model.rounding {
        Driver::Mlx5 | Driver::Rxe => fill_ring(asked, 1, 1, device.limits.max_cqe),
        _ => asked,
    }
}

/// The same for a shared receive queue.
pub(crate) fn srq_entries(asked: u32, device: &Device) -> u32 {
    match device.model.rounding {
        Driver::Mlx5 => fill_ring(asked, 1, 1, device.limits.max_srq_wr),
        _ => asked,
    }
}

/// How many entries of `size` units fit the least ring of 2^n units that holds `asked` and has `spare` units left.
fn fill_ring(asked: u32, size: u32, spare: u32, limit: u32) -> u32 {
    if asked == 0 || asked > limit {
        return asked;
    }
    let (size, spare) = (u64::from(size), u64::from(spare));
    let ring = (u64::from(asked) * size + spare).next_power_of_two();
    ((ring - spare) / size).min(limit.into()) as u32
}

/// A send request takes whole blocks, and what its `header` leaves of them may hold inline data.
fn round_as_mlx5(
    header: u32,
    least: Capabilities,
    limits: &Limits,
) -> Result<Capabilities, Refusal> {
    // Limits that were raised above the adapter's raise this one too.
    if limits.max_inline_data < MAX_WQE {
        Refusal::at_most(
            "max_inline_data",
            least.max_inline_data,
            MAX_WQE - header - INLINE_HEADER,
        )?;
    }
    let blocks = blocks_of(header, &least);
    let room = blocks.saturating_mul(BLOCK) - header - INLINE_HEADER;
    let max_recv_sge = fill_ring(least.max_recv_sge, 1, 0, limits.max_sge.saturating_mul(2));
    let in_one_block =
        (BLOCK / SEGMENT).checked_div(max_recv_sge).unwrap_or(0).min(limits.max_qp_wr);
    Ok(Capabilities {
        max_send_wr: fill_ring(least.max_send_wr, blocks, 0, limits.max_qp_wr),
        max_recv_wr: match least.max_recv_wr {
            0 => 0,
            depth => fill_ring(depth.max(in_one_block), 1, 0, limits.max_qp_wr),
        },
        max_recv_sge,
        max_inline_data: room.min(limits.max_inline_data),
        ..least
    })
}

/// A request takes 1, 2, 4 or 8 quanta. One of a send's scatter entries is kept for immediate data.
fn round_as_irdma(least: Capabilities, limits: &Limits) -> Result<Capabilities, Refusal> {
    const QUANTUM: u32 = 32;
    // The scatter entries and inline bytes that each size has room for.
    let quanta = |sges: u32, inline: u32| {
        let sizes = [(1, 1, 8), (2, 3, 39), (4, 7, 101)].into_iter();
        sizes.filter(|it| sges <= it.1 && inline <= it.2).map(|it| it.0).min().unwrap_or(8)
    };
    let send = quanta(least.max_send_sge.saturating_add(1), least.max_inline_data);
    let deepest = (MAX_QUANTA.max(limits.max_qp_wr) - RESERVED_QUANTA) / send;
    if least.max_send_wr > deepest {
        let (depth, wqe_bytes) = (least.max_send_wr, send * QUANTUM);
        return Err(Refusal::SendQueueTooLarge { depth, wqe_bytes, deepest });
    }
    Ok(Capabilities {
        max_send_wr: fill_ring(least.max_send_wr, send, RESERVED_QUANTA, limits.max_qp_wr),
        max_recv_wr: fill_ring(
            least.max_recv_wr,
            quanta(least.max_recv_sge, 0),
            1,
            limits.max_qp_wr,
        ),
        ..least
    })
}

/// Those asked for, but at least one scatter entry and its 16 bytes inline.
fn grant_least(
    asked: Capabilities,
    has_receive_queue: bool,
    limits: &Limits,
) -> Result<Capabilities, Refusal> {
    let (max_recv_wr, max_recv_sge) =
        if has_receive_queue { (asked.max_recv_wr, asked.max_recv_sge.max(1)) } else { (0, 0) };
    let max_send_sge = asked.max_send_sge.max(1);
    // Adapters offer the room of the scatter entries for inline data, and programs count on that.
    let spare = max_send_sge.saturating_mul(size_of::<Sge>() as u32).min(limits.max_inline_data);
    let granted = Capabilities {
        max_inline_data: asked.max_inline_data.max(spare),
        max_send_sge,
        max_recv_wr,
        max_recv_sge,
        ..asked
    };
    Refusal::at_most("max_send_wr", granted.max_send_wr, limits.max_qp_wr)?;
    Refusal::at_most("max_recv_wr", granted.max_recv_wr, limits.max_qp_wr)?;
    Refusal::at_most("max_send_sge", granted.max_send_sge, limits.max_sge)?;
    Refusal::at_most("max_recv_sge", granted.max_recv_sge, limits.max_sge)?;
    Refusal::at_most("max_inline_data", granted.max_inline_data, limits.max_inline_data)?;
    Ok(granted)
}

/// Refuses a send queue that is too deep for the size of its requests, as rdma-core's mlx5 provider does.
fn check_send_queue_size(
    kind: QpKind,
    operations: SendOperations,
    asked: &Capabilities,
    limits: &Limits,
) -> Result<(), Refusal> {
    let blocks = blocks_of(header_bytes(kind, operations), asked);
    // A device that was given a lower `max_qp_wr` still has queues of that many requests.
    let (depth, deepest) = (asked.max_send_wr, limits.max_qp_wr.max(MAX_BLOCKS) / blocks);
    if depth > deepest {
        return Err(Refusal::SendQueueTooLarge {
            depth,
            wqe_bytes: blocks.saturating_mul(BLOCK),
            deepest,
        });
    }
    Ok(())
}

fn blocks_of(header: u32, asked: &Capabilities) -> u32 {
    let inline = asked.max_inline_data.saturating_add(INLINE_HEADER);
    let data = asked.max_send_sge.saturating_mul(SEGMENT).max(inline);
    header.saturating_add(data).div_ceil(BLOCK)
}

/// What the largest of `operations` takes before its data.
fn header_bytes(kind: QpKind, operations: SendOperations) -> u32 {
    let operation = if operations.intersects(SendOperations::BIND_MW | SendOperations::LOCAL_INV) {
        12
    } else if operations.intersects(SendOperations::CMP_AND_SWP | SendOperations::FETCH_AND_ADD) {
        3
    } else if (SendOperations::of(QpKind::Ud) | SendOperations::SEND_WITH_INV).contains(operations)
    {
        1
    } else {
        2
    };
    let address = match kind {
        QpKind::Rc | QpKind::Uc => 0,
        QpKind::XrcSend | QpKind::XrcRecv => 1,
        QpKind::Ud => 3,
    };
    (operation + address) * SEGMENT
}
