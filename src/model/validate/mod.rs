//! Static checks: the restrictions that do not depend on the state of the device.

pub mod declarations;
pub mod list_items;
