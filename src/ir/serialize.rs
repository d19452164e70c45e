//! The TOML form of a program, which is laid out for manual editing.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use toml::Value;

use super::{Program, Step};
use crate::util::toml::parse_toml;

/// The version of the TOML form that is read and written.
pub const FORMAT_VERSION: u32 = 1;

/// The requirement of [`is_valid_family_name`], for use in error messages.
pub const FAMILY_NAME_RULE: &str =
    "a family name of up to 40 lower-case letters, digits and dashes";

impl Program {
    /// Serializes the program as TOML, with one line for each declaration and step.
    pub fn to_toml(&self) -> String {
        let header = Program {
            types: Vec::new(),
            mappers: Vec::new(),
            objects: Vec::new(),
            steps: Vec::new(),
            ..self.clone()
        };
        let mut text = toml::to_string(&header).expect("a program is serializable as TOML");
        append_array(&mut text, "types", self.types.iter().map(format_inline_value));
        append_array(&mut text, "mappers", self.mappers.iter().map(format_inline_value));
        append_array(&mut text, "objects", self.objects.iter().map(format_inline_value));
        append_array(&mut text, "steps", self.steps.iter().map(|step| format_step(step, 1)));
        text
    }

    /// Parses the TOML form in `text`; `file_name` labels error messages. Does not check that the
    /// program is well-typed or legal OpenMP: the model does.
    pub fn from_toml(file_name: &str, text: &str) -> Result<Program> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let version = parse_toml::<Header>(file_name, text)?.format;
        ensure!(
            version == FORMAT_VERSION,
            "{file_name} has format {version}; this mapsmith reads {}",
            FORMAT_VERSION
        );
        let program: Program = parse_toml(file_name, text)?;
        let family = &program.family;
        ensure!(is_valid_family_name(family), "{file_name}: {family:?} is not {FAMILY_NAME_RULE}");
        Ok(program)
    }
}

/// Returns true if `name` is a lowercase letter followed by up to 39 lowercase letters, digits or
/// dashes, and so is safe at the start of a program id or file name.
pub fn is_valid_family_name(name: &str) -> bool {
    name.len() <= 40
        && name.starts_with(|first: char| first.is_ascii_lowercase())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

/// Formats `value` as a TOML value on a single line.
fn format_inline_value(value: &impl Serialize) -> String {
    Value::try_from(value).expect("a program is serializable as TOML").to_string()
}

/// Appends `key = [...]` to `text`, with each of `elements` on its own line; nothing if there are
/// no elements.
fn append_array(text: &mut String, key: &str, elements: impl Iterator<Item = String>) {
    let lines: String = elements.map(|element| format!("  {element},\n")).collect();
    if !lines.is_empty() {
        *text += &format!("{key} = [\n{lines}]\n");
    }
}

/// Formats `step` as an inline TOML value with each nested step on its own line. `depth` is the
/// indentation level of the first line.
fn format_step(step: &Step, depth: usize) -> String {
    let mut step_without_bodies = step.clone();
    step_without_bodies.get_bodies_mut().iter_mut().for_each(Vec::clear);
    // Bodies are the only lists that are serialized when empty, so each `[]` marks one body.
    let template = format_inline_value(&step_without_bodies);
    let mut template_parts = template.split("[]");
    let mut text = template_parts.next().unwrap_or_default().to_owned();
    let indent = "  ".repeat(depth);
    for (body_index, suffix) in template_parts.enumerate() {
        let body = step.get_bodies().get(body_index).into_iter().flatten();
        let lines: String =
            body.map(|child| format!("{indent}  {},\n", format_step(child, depth + 1))).collect();
        text += &format!("[\n{lines}{indent}]{suffix}");
    }
    text
}
