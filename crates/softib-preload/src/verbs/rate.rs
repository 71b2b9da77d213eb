//! Static rates, as multiples of 2.5 Gb/s and in Mb/s.

use std::ffi::c_int;

/// Each `ibv_rate`, its multiple of 2.5 Gb/s where libibverbs gives it one, and its Mb/s.
const RATES: [(c_int, Option<c_int>, c_int); 23] = [
    (2, Some(1), 2_500),
    (3, Some(4), 10_000),
    (4, Some(12), 30_000),
    (5, Some(2), 5_000),
    (6, Some(8), 20_000),
    (7, Some(16), 40_000),
    (8, Some(24), 60_000),
    (9, Some(32), 80_000),
    (10, Some(48), 120_000),
    (11, None, 14_062),
    (12, None, 56_250),
    (13, None, 112_500),
    (14, None, 168_750),
    (15, None, 25_781),
    (16, None, 103_125),
    (17, None, 206_250),
    (18, None, 309_375),
    (19, Some(11), 28_125),
    (20, Some(20), 53_125),
    (21, Some(160), 425_000),
    (22, Some(240), 637_500),
    (23, Some(320), 850_000),
    (24, Some(480), 1_275_000),
];

const IBV_RATE_MAX: c_int = 0;

pub fn to_multiple(rate: c_int) -> c_int {
    RATES.iter().find(|row| row.0 == rate).and_then(|row| row.1).unwrap_or(-1)
}

pub fn from_multiple(multiple: c_int) -> c_int {
    RATES.iter().find(|row| row.1 == Some(multiple)).map_or(IBV_RATE_MAX, |row| row.0)
}

pub fn to_mbps(rate: c_int) -> c_int {
    RATES.iter().find(|row| row.0 == rate).map_or(-1, |row| row.2)
}

pub fn from_mbps(mbps: c_int) -> c_int {
    RATES.iter().find(|row| row.2 == mbps).map_or(IBV_RATE_MAX, |row| row.0)
}
