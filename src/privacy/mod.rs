//! Keeps user names, host names and private configuration values out of published text.
//!
//! A configured value is private unless an allowlist has it. Each toolchain registers
//! its private values when it is opened, and they are replaced wherever its output is quoted.

mod allowlist;
mod commands;
mod redactor;

use std::env;
use std::sync::LazyLock;

use parking_lot::RwLock;

pub use allowlist::is_runtime_setting;
pub use commands::{
    SETUP_VARIABLE, is_masked_flag, list_required_variables, mask_flag, mask_flags, quote_flag,
    quote_word, redact_command, redact_setup, restore_flags,
};
pub use redactor::Redactor;

static REDACTOR: LazyLock<RwLock<Redactor>> = LazyLock::new(|| {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let home = env::var("HOME").unwrap_or_default();
    let user = env::var("USER").or_else(|_| env::var("LOGNAME")).ok();
    let user = user.as_deref().or(home.strip_prefix("/home/")).unwrap_or_default();
    RwLock::new(Redactor::new(&home, user, &host))
});

/// Calls `add_values` on the process-wide redactor, to register private values.
pub fn register_private_values(add_values: impl FnOnce(&mut Redactor)) {
    add_values(&mut REDACTOR.write());
}

/// Returns a copy of the process-wide redactor.
pub fn get_redactor() -> Redactor {
    REDACTOR.read().clone()
}

/// [`Redactor::redact_values`], with the registered values.
pub fn redact_values(text: &str) -> String {
    REDACTOR.read().redact_values(text)
}

/// [`Redactor::redact_text`], with the registered values.
pub fn redact_text(text: &str) -> String {
    REDACTOR.read().redact_text(text)
}

/// [`Redactor::redact_signature`], with the registered values.
pub fn redact_signature(signature: &str) -> String {
    REDACTOR.read().redact_signature(signature)
}
