//! The map lists that compiled code passes to libgomp and to libomptarget, in one form.

use std::ops::Range;

use itertools::Itertools;

/// The log of a longer list may leave out entries that contain no probe.
const MAX_COMPLETE_LENGTH: usize = 64;

/// The entries of the calls that one construct made.
#[derive(Clone, Debug, Default)]
pub struct MapList {
    pub entries: Vec<MapEntry>,
    /// The items that have a mapper, which the runtime expands only when it reaches them.
    pub mapper_items: Vec<Range<u64>>,
    /// Whether any call was logged. Other runtimes have other entry points.
    pub is_logged: bool,
    /// Whether it has entries that were left out of the log or that are not understood.
    pub has_unknown_entries: bool,
}

/// One request to the runtime.
#[derive(Clone, Debug, PartialEq)]
pub enum MapEntry {
    Data(DataEntry),
    /// Sets the device copy of the pointer at `pointer_address`. libgomp finds the pointee at the
    /// pointer's value plus `bias`.
    Attach {
        pointer_address: u64,
        bias: Option<u64>,
    },
    /// Copies elements of the array at `base_address` through libomptarget's strided transfer,
    /// whose bounds are encoded differently in each release.
    Strided {
        base_address: u64,
        /// The array's rank, plus 1 for the element.
        dimension_count: u64,
    },
}

/// A request to map, unmap or copy some host storage.
#[derive(Clone, Debug, PartialEq)]
pub struct DataEntry {
    pub addresses: Range<u64>,
    pub copies_to_device: bool,
    pub copies_to_host: bool,
    pub is_always: bool,
    pub is_delete: bool,
    /// Whether it relies on an earlier, combined entry to allocate its storage.
    pub is_member: bool,
    /// The alignment in bytes that the device copy gets, if the list gives one.
    pub alignment: Option<u64>,
}

/// The values of GCC's `enum gomp_map_kind`.
mod gomp {
    pub const TO: u64 = 0x01;
    pub const FROM: u64 = 0x02;
    pub const ALWAYS: u64 = 0x10;
    pub const POINTER: u64 = 0x04;
    pub const TO_DESCRIPTOR: u64 = 0x05;
    pub const FORCE_PRESENT: u64 = 0x06;
    pub const DELETE: u64 = 0x07;
    pub const RELEASE: u64 = 0x17;
    pub const ALWAYS_POINTER: u64 = 0x1d;
    pub const ATTACH: u64 = 0x50;
}

/// The bits of LLVM's `tgt_map_type`.
mod llvm {
    pub const TO: u64 = 0x001;
    pub const FROM: u64 = 0x002;
    pub const ALWAYS: u64 = 0x004;
    pub const DELETE: u64 = 0x008;
    pub const POINTER_AND_OBJECT: u64 = 0x010;
    pub const PRIVATE_OR_LITERAL: u64 = 0x180;
    pub const ATTACH: u64 = 0x4000;
    pub const NON_CONTIGUOUS: u64 = 1 << 44;
    pub const MEMBER_OF: u64 = 0xffff << 48;
}

impl MapList {
    /// Decodes one element of libgomp's `hostaddrs`, `sizes` and `kinds` into a data or attach
    /// entry. Skips kinds that map no data; an unrecognized kind sets `has_unknown_entries`.
    pub fn add_gomp_entry(&mut self, address: u64, size: u64, kind_and_alignment: u64) {
        let kind = kind_and_alignment & 0xff;
        let flags = match kind {
            gomp::POINTER | gomp::ALWAYS_POINTER | gomp::ATTACH => {
                return self
                    .entries
                    .push(MapEntry::Attach { pointer_address: address, bias: Some(size) });
            }
            gomp::TO_DESCRIPTOR => gomp::TO,
            gomp::FORCE_PRESENT | gomp::DELETE | gomp::RELEASE => 0,
            // The plain, always, implicit, forced and present forms of the four map types.
            0x00..=0x03 | 0x11..=0x13 | 0x60..=0x63 | 0x80..=0x83 | 0x85..=0x87 | 0x95..=0x97 => {
                kind
            }
            // Privatization, pointer translation, detachment and the headers of member lists.
            0x08..=0x10 | 0x1c | 0x1e | 0x1f | 0x51 | 0x52 | 0x5c | 0xd1 => return,
            _ => return self.has_unknown_entries = true,
        };
        self.entries.push(MapEntry::Data(DataEntry {
            addresses: address..address.saturating_add(size),
            copies_to_device: flags & gomp::TO != 0,
            copies_to_host: flags & gomp::FROM != 0,
            is_always: flags & gomp::ALWAYS != 0,
            is_delete: kind == gomp::DELETE,
            is_member: false,
            alignment: 1u64.checked_shl((kind_and_alignment >> 8) as u32),
        }));
    }

    /// Decodes one libomptarget argument or mapper component by the bits of `map_type`, and adds
    /// its data, strided and attach entries. A private or literal argument adds no data entry.
    pub fn add_llvm_entry(&mut self, base_address: u64, address: u64, size: u64, map_type: u64) {
        let has_flag = |flag: u64| map_type & flag != 0;
        if has_flag(llvm::NON_CONTIGUOUS) {
            self.entries.push(MapEntry::Strided { base_address, dimension_count: size });
        } else if !has_flag(llvm::PRIVATE_OR_LITERAL | llvm::ATTACH) {
            self.entries.push(MapEntry::Data(DataEntry {
                addresses: address..address.saturating_add(size),
                copies_to_device: has_flag(llvm::TO),
                copies_to_host: has_flag(llvm::FROM),
                is_always: has_flag(llvm::ALWAYS),
                is_delete: has_flag(llvm::DELETE),
                is_member: has_flag(llvm::MEMBER_OF) && !has_flag(llvm::POINTER_AND_OBJECT),
                alignment: None,
            }));
        }
        if has_flag(llvm::ATTACH | llvm::POINTER_AND_OBJECT) {
            self.entries.push(MapEntry::Attach { pointer_address: base_address, bias: None });
        }
    }

    /// Appends the entries and mapper items of `other`, and ORs its flags into this list's.
    pub fn append(&mut self, other: &MapList) {
        self.entries.extend(other.entries.iter().cloned());
        self.mapper_items.extend(other.mapper_items.iter().cloned());
        self.is_logged |= other.is_logged;
        self.has_unknown_entries |= other.has_unknown_entries;
    }

    /// Iterates over the data entries that contain `address`, with their indices in the list.
    pub fn iter_covering_entries(&self, address: u64) -> impl Iterator<Item = (usize, &DataEntry)> {
        self.entries.iter().enumerate().filter_map(move |(index, entry)| match entry {
            MapEntry::Data(data) if data.addresses.contains(&address) => Some((index, data)),
            _ => None,
        })
    }

    /// Returns true if a data entry contains the start of an earlier one and extends past it.
    pub fn has_growing_entry(&self) -> bool {
        let ranges = self.entries.iter().filter_map(|entry| match entry {
            MapEntry::Data(data) if !data.addresses.is_empty() => Some(&data.addresses),
            _ => None,
        });
        ranges.array_combinations().any(|[earlier, later]| {
            later.contains(&earlier.start)
                && (later.start < earlier.start || later.end > earlier.end)
        })
    }

    /// Returns true if an entry attaches a pointer that no data entry contains.
    pub fn has_unlisted_pointer(&self) -> bool {
        self.entries.iter().any(|entry| {
            matches!(entry, MapEntry::Attach { pointer_address, .. }
                if self.iter_covering_entries(*pointer_address).next().is_none())
        })
    }

    /// Returns true if the list is complete, and copies nothing to the host but storage that contains
    /// one of `probe_addresses`. It then does not return the results of a kernel.
    pub fn lacks_result_copy(&self, probe_addresses: &[u64]) -> bool {
        let is_result_copy = |entry: &MapEntry| {
            matches!(entry, MapEntry::Data(data) if data.copies_to_host
                && !probe_addresses.iter().any(|address| data.addresses.contains(address)))
        };
        self.is_logged
            && !self.has_unknown_entries
            && self.entries.len() < MAX_COMPLETE_LENGTH
            && !self.entries.iter().any(is_result_copy)
    }

    /// Returns the index and the bias of the first entry that attaches the pointer at `address`.
    pub fn find_attachment(&self, address: u64) -> Option<(usize, Option<u64>)> {
        self.entries.iter().enumerate().find_map(|(index, entry)| match *entry {
            MapEntry::Attach { pointer_address, bias } if pointer_address == address => {
                Some((index, bias))
            }
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_runtimes_decode_always_to_alike() {
        let mut list = MapList::default();
        list.add_gomp_entry(0x1000, 8, 0x311);
        list.add_llvm_entry(0x1000, 0x1000, 8, 0x25);
        let flags = (list.iter_covering_entries(0x1007))
            .map(|(_, entry)| (entry.copies_to_device, entry.copies_to_host, entry.is_always));
        assert_eq!(flags.collect_vec(), [(true, false, true); 2]);
        assert_eq!(list.iter_covering_entries(0x1008).count(), 0);
    }

    #[test]
    fn an_entry_grows_only_if_it_extends_an_earlier_one() {
        let has_growing_entry = |sizes: [u64; 2]| {
            let mut list = MapList::default();
            sizes.into_iter().for_each(|size| list.add_gomp_entry(0x1000, size, 0x3));
            list.has_growing_entry()
        };
        assert_eq!([[8, 16], [16, 8], [8, 8]].map(has_growing_entry), [true, false, false]);
    }
}
