//! The log of a traced run. `trace.c` in the toolchain's support code defines its records.

use super::map_list::MapList;
use crate::ir::Scalar;

/// The value of a byte that nothing has written, on the CPU devices.
const POISON: u8 = 0xa5;

/// What a traced run showed.
#[derive(Debug, Default)]
pub struct TraceLog {
    /// One for each boundary that the run reached, in order.
    pub snapshots: Vec<Snapshot>,
    /// The map list of the construct that was running when the log ended.
    pub unfinished_list: MapList,
    /// The address of the invalid access that ended the run.
    pub fault_address: Option<u64>,
}

/// The state of all probes at one boundary.
#[derive(Debug)]
pub struct Snapshot {
    pub boundary_index: usize,
    /// By probe index; `None` for a probe that the program could not register.
    pub states: Vec<Option<ActualState>>,
    /// The map list of the calls since the previous snapshot.
    pub map_list: MapList,
}

/// The state of one probe.
#[derive(Clone, Copy, Debug)]
pub struct ActualState {
    pub host_address: u64,
    pub host: Bytes,
    /// The host bytes at the first boundary after the probe was registered.
    pub initial_host: Bytes,
    /// `None` if the probe is not mapped.
    pub device: Option<DeviceCopy>,
}

#[derive(Clone, Copy, Debug)]
pub struct DeviceCopy {
    pub address: u64,
    pub bytes: Bytes,
}

/// The little-endian content of a probe, padded with zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bytes(u128);

impl Bytes {
    /// Parses `text` as up to 16 bytes in memory order, with two hex digits for each byte.
    fn from_hex(text: &str) -> Option<Bytes> {
        let value = u128::from_str_radix(text, 16).ok()?;
        Some(Bytes(value.swap_bytes().checked_shr(128u32.checked_sub(4 * text.len() as u32)?)?))
    }

    /// Returns the 64-bit word with the index `word_index`, which is 0 or 1.
    pub fn get_word(self, word_index: u32) -> u64 {
        (self.0 >> (64 * word_index)) as u64
    }

    /// Returns true if the first `byte_count` bytes all equal [`POISON`], the uninitialized value.
    pub fn is_poison(self, byte_count: u64) -> bool {
        self.0.to_le_bytes().iter().take(byte_count as usize).all(|&byte| byte == POISON)
    }

    /// Decodes the bytes as `scalar`. A complex number yields its real part if both parts are
    /// equal, else NaN.
    pub fn to_number(self, scalar: Scalar) -> f64 {
        let word = self.get_word(0);
        match scalar {
            Scalar::Byte | Scalar::Character => f64::from(word as i8),
            Scalar::Short => f64::from(word as i16),
            Scalar::Int => f64::from(word as i32),
            Scalar::Long => word as i64 as f64,
            Scalar::Float => f32::from_bits(word as u32).into(),
            Scalar::Complex if word != self.get_word(1) => f64::NAN,
            Scalar::Double | Scalar::Complex => f64::from_bits(word),
        }
    }
}

impl TraceLog {
    /// Parses the `records` of a program with `probe_count` probes. A malformed record, such as
    /// one that another thread's output has split, is skipped.
    pub fn parse(records: &str, probe_count: usize) -> TraceLog {
        let mut parser = Parser {
            log: TraceLog::default(),
            new_addresses: vec![None; probe_count],
            states: vec![None; probe_count],
        };
        for record in records.lines() {
            parser.parse_record(record);
        }
        parser.log
    }
}

struct Parser {
    log: TraceLog,
    /// The addresses of the probes that are registered and have no state yet.
    new_addresses: Vec<Option<u64>>,
    states: Vec<Option<ActualState>>,
}

impl Parser {
    /// Applies one log line, `record`, to the probe states, map list, snapshots or fault address.
    /// Ignores an unknown record; returns `None` if a field is invalid.
    fn parse_record(&mut self, record: &str) -> Option<()> {
        let parse_hex = |text: &str| u64::from_str_radix(text, 16).ok();
        let list = &mut self.log.unfinished_list;
        match record.split(' ').collect::<Vec<_>>()[..] {
            ["watch", probe, address] => {
                *self.new_addresses.get_mut(parse_hex(probe)? as usize)? = parse_hex(address);
            }
            ["state", probe, device_address, host, device] => {
                let (index, host) = (parse_hex(probe)? as usize, Bytes::from_hex(host)?);
                let copy = DeviceCopy {
                    address: parse_hex(device_address)?,
                    bytes: Bytes::from_hex(device)?,
                };
                let device = (copy.address != 0).then_some(copy);
                self.states[index] = Some(match self.new_addresses.get_mut(index)?.take() {
                    Some(host_address) => {
                        ActualState { host_address, host, initial_host: host, device }
                    }
                    None => ActualState { host, device, ..self.states[index]? },
                });
            }
            ["mark", boundary] => {
                let (boundary_index, map_list) =
                    (parse_hex(boundary)? as usize, std::mem::take(list));
                self.log.snapshots.push(Snapshot {
                    boundary_index,
                    states: self.states.clone(),
                    map_list,
                });
            }
            ["list"] => list.is_logged = true,
            ["mapper", address, size] => {
                let address = parse_hex(address)?;
                list.mapper_items.push(address..address.saturating_add(parse_hex(size)?));
            }
            ["omitted"] => list.has_unknown_entries = true,
            ["gomp", address, size, kind] => {
                list.add_gomp_entry(parse_hex(address)?, parse_hex(size)?, parse_hex(kind)?);
            }
            ["llvm", base, address, size, map_type] => {
                list.add_llvm_entry(
                    parse_hex(base)?,
                    parse_hex(address)?,
                    parse_hex(size)?,
                    parse_hex(map_type)?,
                );
            }
            ["fault", address] => self.log.fault_address = parse_hex(address),
            _ => {}
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_keeps_unchanged_states_and_skips_malformed_records() {
        let records = "watch 0 1000\nstate 0 0 64000000 00000000\nmark 0\nlist\n\
            state 0 2000 65000000 a5a5a5a5\nstate 7 0 00 00\nstate 0\nmark 1\nmark 2\nfault 1004";
        let log = TraceLog::parse(records, 1);
        let state = log.snapshots[2].states[0].unwrap();
        assert_eq!(state.initial_host.to_number(Scalar::Int), 100.0);
        assert_eq!(state.host.to_number(Scalar::Int), 101.0);
        assert!(state.device.unwrap().bytes.is_poison(4));
        assert!(log.snapshots[1].map_list.is_logged && !log.snapshots[2].map_list.is_logged);
        assert_eq!(log.fault_address, Some(0x1004));
    }
}
