//! pcapng as other tools write it, block by block.

use crate::formats::frames;
use crate::json_lines;

/// Writes numbers in one byte order.
#[derive(Clone, Copy)]
struct Order {
    is_big_endian: bool,
}

impl Order {
    fn number(self, value: u64, len: usize) -> Vec<u8> {
        let bytes = value.to_le_bytes().into_iter().take(len);
        if self.is_big_endian { bytes.rev().collect() } else { bytes.collect() }
    }

    fn block(self, kind: u64, parts: &[&[u8]]) -> Vec<u8> {
        let body: Vec<_> = parts.iter().flat_map(|part| padded(part)).collect();
        let len = self.number(body.len() as u64 + 12, 4);
        [self.number(kind, 4), len.clone(), body, len].concat()
    }

    fn option(self, code: u64, value: &[u8]) -> Vec<u8> {
        [self.number(code, 2), self.number(value.len() as u64, 2), padded(value)].concat()
    }

    fn section(self, options: &[u8]) -> Vec<u8> {
        let version = [self.number(1, 2), self.number(0, 2)].concat();
        self.block(0x0a0d_0d0a, &[&self.number(0x1a2b_3c4d, 4), &version, &[0xff; 8], options])
    }

    fn interface(self, options: &[u8]) -> Vec<u8> {
        self.block(1, &[&self.number(1, 2), &[0; 4], options])
    }

    /// An enhanced packet block for `kind` 6, and the obsolete one for 2.
    fn packet(self, kind: u64, interface: u64, ticks: u64, options: &[u8]) -> Vec<u8> {
        let data = frames("udaddy").swap_remove(0).data().to_vec();
        let interface = self.number(interface, if kind == 2 { 2 } else { 4 });
        let len = data.len() as u64;
        let words = [ticks >> 32, ticks, len, len].map(|word| self.number(word, 4)).concat();
        self.block(kind, &[&interface, &words, &data, options])
    }
}

fn padded(bytes: &[u8]) -> Vec<u8> {
    [bytes, &[0; 3][..bytes.len().next_multiple_of(4) - bytes.len()]].concat()
}

const ORDERS: [Order; 2] = [Order { is_big_endian: false }, Order { is_big_endian: true }];

fn times(blocks: &[Vec<u8>]) -> Vec<f64> {
    json_lines(&blocks.concat()).iter().map(|line| line["time"].as_f64().unwrap()).collect()
}

#[test]
fn each_interface_has_its_own_resolution_and_offset() {
    let resolutions = [(0, 1), (3, 1000), (12, 10u64.pow(12)), (0x8a, 1 << 10), (0xa8, 1 << 40)];
    for (order, (code, second)) in ORDERS.into_iter().flat_map(|it| resolutions.map(|r| (it, r))) {
        let offset = order.option(14, &order.number(-5_i64 as u64, 8));
        let blocks = [
            order.section(&[]),
            order.interface(&[]),
            order.interface(&[order.option(9, &[code]), offset].concat()),
            order.packet(6, 0, 1_500_000, &[]),
            order.packet(6, 1, 8 * second, &[]),
            order.packet(2, 1, 9 * second, &[]),
        ];
        assert_eq!(times(&blocks), [0.0, 1.5, 2.5], "{code:#x}");
    }
}

#[test]
fn no_option_or_foreign_block_costs_a_packet() {
    let mut blocks = Vec::new();
    for order in ORDERS {
        let latin1 = order.option(3, b"Carte r\xe9seau");
        let names = order.block(4, &[&[0xff; 8]]);
        let packet = order.packet(6, 0, 0, &order.option(1, b"caf\xe9"));
        blocks.extend([order.section(&latin1), order.interface(&latin1), names, packet]);
    }
    let comments: Vec<_> =
        json_lines(&blocks.concat()).iter().map(|it| it["comments"][0].clone()).collect();
    assert_eq!(comments, ["caf\u{fffd}"; 2]);
}
