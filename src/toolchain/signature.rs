//! The identity of a compiler's or a program's failure.

use strum::Display;

/// The prefixes of the messages of the offload runtimes, which C and Fortran share.
const RUNTIME_PREFIXES: [&str; 2] = ["libgomp", "omptarget"];

/// How a process failed, equal for equal failures. Findings store the `Display` text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub enum ProcessSignature {
    /// The process exceeded its timeout.
    #[strum(to_string = "passed the limit on time")]
    Timeout,
    /// The process exceeded its memory limit.
    #[strum(to_string = "passed the limit on memory")]
    MemoryLimit,
    /// A generated program exited with status 0 before it printed its `check=` line.
    #[strum(to_string = "exit status 0 without check=pass")]
    MissingVerdict,
    /// A normalized message of libgomp or libomptarget.
    #[strum(to_string = "{0}")]
    RuntimeMessage(String),
    /// Any other normalized message, or a description of how the process terminated.
    #[strum(to_string = "{0}")]
    Message(String),
}

impl ProcessSignature {
    /// Parses the `Display` text that format-1 files store.
    pub fn from_stored(text: &str) -> ProcessSignature {
        [Self::Timeout, Self::MemoryLimit, Self::MissingVerdict]
            .into_iter()
            .find(|signature| signature.to_string() == text)
            .unwrap_or_else(|| Self::from_message(text.to_owned()))
    }

    /// Classifies a normalized line of a compiler's or a program's output.
    pub(super) fn from_message(message: String) -> ProcessSignature {
        if RUNTIME_PREFIXES.iter().any(|prefix| message.starts_with(prefix)) {
            Self::RuntimeMessage(message)
        } else {
            Self::Message(message)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::ProcessSignature::{self, *};

    #[test]
    fn stored_text_round_trips() {
        for (text, signature) in [
            ("passed the limit on time", Timeout),
            ("passed the limit on memory", MemoryLimit),
            ("exit status 0 without check=pass", MissingVerdict),
            ("libgomp: {#}", RuntimeMessage("libgomp: {#}".into())),
            ("omptarget error: #", RuntimeMessage("omptarget error: #".into())),
            ("killed by SIGSEGV", Message("killed by SIGSEGV".into())),
        ] {
            assert_eq!(signature.to_string(), text);
            assert_eq!(ProcessSignature::from_stored(text), signature);
        }
    }
}
