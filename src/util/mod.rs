//! Pure text and hash functions.

pub mod hash;
pub mod markdown;
pub mod suggest;
pub mod text;
pub mod toml;
