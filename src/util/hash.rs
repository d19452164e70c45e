//! The content hash that ids and cache keys use.

/// Returns the first 16 hex digits of the BLAKE3 hash of `content`.
pub fn compute_digest(content: impl AsRef<[u8]>) -> String {
    blake3::hash(content.as_ref()).to_hex()[..16].to_owned()
}
