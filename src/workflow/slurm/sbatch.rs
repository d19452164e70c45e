//! The user's options for `sbatch`, and the cluster's limits on job arrays.

use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use regex::Regex;

use crate::store::read_text;

/// `sbatch` reads this variable as `--array`.
pub(crate) const ARRAY_VARIABLE: &str = "SBATCH_ARRAY_INX";
/// The short options that take no value, which may precede another in one argument: `-Ha0-3`.
const SHORT_SWITCHES: [char; 6] = ['H', 'O', 'Q', 's', 'v', 'W'];

/// The spellings of an `sbatch` option that takes a value.
struct OptionName {
    short: char,
    long: &'static str,
    /// The length of the shortest unambiguous abbreviation of `long`.
    min_length: usize,
}

const ARRAY: OptionName = OptionName { short: 'a', long: "array", min_length: 2 };
const EXCLUDE: OptionName = OptionName { short: 'x', long: "exclude", min_length: 6 };
const CLUSTERS: OptionName = OptionName { short: 'M', long: "clusters", min_length: 7 };

impl OptionName {
    /// Removes each use of the option from `arguments`, and returns the values.
    fn extract_values(&self, arguments: &mut Vec<String>) -> Result<Vec<String>> {
        let (mut remaining, mut values) = (std::mem::take(arguments).into_iter(), Vec::new());
        while let Some(argument) = remaining.next() {
            let (name, value) = argument
                .split_once('=')
                .map_or((&*argument, None), |(name, value)| (name, Some(value)));
            let is_long = |name: &str| name.len() >= self.min_length && self.long.starts_with(name);
            let short =
                argument.strip_prefix('-').map(|rest| rest.trim_start_matches(SHORT_SWITCHES));
            let attached_value = if name.strip_prefix("--").is_some_and(is_long) {
                value
            } else if let Some(value) = short.and_then(|rest| rest.strip_prefix(self.short)) {
                let switches = &argument[..argument.len() - value.len() - 1];
                arguments.extend((switches != "-").then(|| switches.to_owned()));
                Some(value).filter(|value| !value.is_empty())
            } else {
                arguments.push(argument);
                continue;
            };
            let value = attached_value.map(str::to_owned).or_else(|| remaining.next());
            values.push(value.with_context(|| format!("sbatch's --{} needs a value", self.long))?);
        }
        Ok(values)
    }
}

/// The user's options for `sbatch`.
#[derive(Debug)]
pub struct SiteOptions {
    /// The options for every job, which override ours.
    pub(crate) common: Vec<String>,
    /// The value of the `--exclude` in `common`.
    pub(crate) excluded_nodes: Option<String>,
    /// The value of `--array`, which applies to the fuzzing job only.
    array: Option<String>,
}

/// A value of `--exclude` as a node list. One that contains a slash is the path of a host file.
fn resolve_node_list(value: &str) -> Result<String> {
    if !value.contains('/') {
        return Ok(value.to_owned());
    }
    let text = read_text(Path::new(value)).context("sbatch's --exclude")?;
    let lines = text.lines().filter_map(|line| line.split('#').next());
    Ok(lines.flat_map(str::split_whitespace).join(","))
}

impl SiteOptions {
    /// Separates `--array` from `arguments`, and joins all excluded nodes into one option.
    pub fn from_arguments(mut arguments: Vec<String>) -> Result<SiteOptions> {
        let array = ARRAY.extract_values(&mut arguments)?.pop();
        let mut node_lists = EXCLUDE.extract_values(&mut arguments)?;
        node_lists.extend(env::var("SBATCH_EXCLUDE"));
        let node_lists: Vec<_> =
            node_lists.iter().map(|value| resolve_node_list(value)).try_collect()?;
        let nodes = node_lists.iter().filter(|list| !list.is_empty()).join(",");
        let excluded_nodes = Some(nodes).filter(|nodes| !nodes.is_empty());
        arguments.extend(excluded_nodes.iter().map(|nodes| format!("--exclude={nodes}")));
        Ok(SiteOptions { common: arguments, excluded_nodes, array })
    }

    /// The highest task index and the number of tasks in the array.
    fn measure_array(&self, shard_count: u32) -> Result<(u32, usize)> {
        let indices = self.array.iter().filter_map(|array| array.split('%').next()).join("");
        if indices.is_empty() {
            return Ok((shard_count - 1, shard_count as usize));
        }
        let parse_range = |text: &str| {
            let (range, step) = text.split_once(':').unwrap_or((text, "1"));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last): (u32, u32) = (first.parse().ok()?, last.parse().ok()?);
            let step_count = last.checked_sub(first)?.checked_div(step.parse().ok()?)?;
            Some((first + step_count * step.parse::<u32>().ok()?, step_count as usize + 1))
        };
        let mut ranges = indices.trim_matches(['[', ']']).split(',').map(parse_range);
        ranges
            .fold_options((0, 0), |(max_index, count), range| {
                (max_index.max(range.0), count + range.1)
            })
            .with_context(|| format!("sbatch's --array={indices} is not a list of index ranges"))
    }

    /// The value of `--array` for the fuzzing job: the user's indices, or else one for each shard.
    pub(crate) fn format_array(&self, shard_count: u32, throttle: Option<u32>) -> Result<String> {
        let (max_index, _) = self.measure_array(shard_count)?;
        ensure!(
            max_index < shard_count,
            "sbatch's --array has index {max_index}, but --shards {shard_count} ends at {}",
            shard_count - 1
        );
        let mut array = self.array.clone().unwrap_or_default();
        if array.is_empty() || array.starts_with('%') {
            array.insert_str(0, &format!("0-{max_index}"));
        }
        if let Some(throttle) = throttle {
            ensure!(!array.contains('%'), "--throttle conflicts with sbatch's --array={array}");
            array += &format!("%{throttle}");
        }
        Ok(array)
    }

    /// Fails if the cluster does not allow the array. If `scontrol` gives no limit, `sbatch` decides.
    pub fn check_array_limits(&self, shard_count: u32) -> Result<()> {
        let (max_index, task_count) = self.measure_array(shard_count)?;
        let clusters = CLUSTERS.extract_values(&mut self.common.clone())?.pop();
        let clusters = clusters.or_else(|| env::var("SBATCH_CLUSTERS").ok());
        let mut scontrol = Command::new("scontrol");
        scontrol.args(clusters.map(|clusters| format!("--clusters={clusters}")));
        let Ok(output) = scontrol.args(["show", "config"]).output() else { return Ok(()) };
        let config = String::from_utf8_lossy(&output.stdout);
        let sizes = [("MaxArraySize", max_index as usize + 1), ("max_array_tasks", task_count)];
        for (name, size) in sizes {
            let setting = Regex::new(&format!(r"\b{name} *= *(\d+)"))?.captures(&config);
            let limit = setting.and_then(|captures| captures[1].parse().ok()).unwrap_or(usize::MAX);
            ensure!(
                size <= limit,
                "--shards {shard_count} exceeds this cluster's {name} of {limit}; use fewer shards"
            );
        }
        Ok(())
    }
}
