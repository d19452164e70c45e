//! Records finished chunks in the log, the corpus, the statistics and the progress bar.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::ProgressBar;
use itertools::Itertools;
use jiff::Timestamp;

use super::chunk::Chunk;
use super::corpus::CorpusWriter;
use super::log_record::{ChunkRecord, LogRecord};
use super::stats::CampaignStats;
use crate::model::CoverageTriple;
use crate::store::{Log, Workspace};
use crate::sys::worker_pool::count_available_cpus;
use crate::sys::{cancel, console};
use crate::toolchain::Outcome;

/// How often progress is printed where there is no terminal to draw a bar on.
const PROGRESS_PRINT_INTERVAL: Duration = Duration::from_secs(30);
const BAR_STEPS: u64 = 1000;

pub(crate) struct Recorder {
    workspace: Workspace,
    log: Log,
    stats: CampaignStats,
    /// Opened with the first results, so that reading the corpus does not delay the start.
    corpus_writer: Option<CorpusWriter>,
    covered: HashSet<CoverageTriple>,
    /// The number of programs to reach, if there is one.
    target_count: Option<u64>,
    deadline: Option<Instant>,
    bar: ProgressBar,
    started: Instant,
    last_recorded: Instant,
    last_printed: Instant,
}

impl Recorder {
    /// Creates a recorder that appends to `log` and adds to `stats`.
    pub fn new(
        workspace: &Workspace,
        log: Log,
        stats: CampaignStats,
        target_count: Option<u64>,
        deadline: Option<Instant>,
    ) -> Recorder {
        let now = Instant::now();
        Recorder {
            workspace: workspace.clone(),
            log,
            stats,
            corpus_writer: None,
            covered: HashSet::new(),
            target_count,
            deadline,
            bar: console::create_progress_bar(BAR_STEPS)
                .with_message("building the first programs"),
            started: now,
            last_recorded: now,
            last_printed: now,
        }
    }

    pub fn stats(&self) -> &CampaignStats {
        &self.stats
    }

    /// Logs the chunk's results, and only then counts them: whatever was reported is on disk.
    pub fn record_chunk(&mut self, chunk: &Chunk) -> Result<()> {
        let mut record = ChunkRecord {
            time: Timestamp::now(),
            seconds: std::mem::replace(&mut self.last_recorded, Instant::now())
                .elapsed()
                .as_secs_f64(),
            triples: Vec::new(),
            pairs: Vec::new(),
            corpus_added_count: 0,
            single_cpu_count: 0,
            programs: Vec::new(),
        };
        let corpus_writer = match &mut self.corpus_writer {
            Some(corpus_writer) => corpus_writer,
            unopened => unopened.insert(CorpusWriter::from_workspace(&self.workspace)?),
        };
        let (require_complete, single_cpu) = (cancel::is_signalled(), count_available_cpus() < 2);
        // Adding the programs with the most coverage first keeps the corpus small.
        let by_coverage = chunk
            .programs
            .iter()
            .sorted_by_key(|indexed_case| Reverse(indexed_case.case.analysis.coverage.len()));
        for indexed_case in by_coverage {
            let Some(program) = chunk.build_program_record(indexed_case, require_complete) else {
                continue;
            };
            let run_count = program
                .executions
                .iter()
                .filter(|execution| execution.outcome != Outcome::Unsupported)
                .count();
            record.programs.push(program);
            if run_count == 0 {
                continue;
            }
            let case = &indexed_case.case;
            if single_cpu && case.program.is_threaded() {
                record.single_cpu_count += run_count as u64;
            }
            record.corpus_added_count += u64::from(corpus_writer.add_if_new_coverage(case)?);
            for triple in
                case.analysis.coverage.iter().filter(|&&triple| self.covered.insert(triple))
            {
                record.triples.push(triple.to_string());
                record.pairs.extend(triple.iter_pairs().map(|pair| pair.to_string()));
            }
        }
        let is_new = |pair: &String| !self.stats.pairs.contains(pair);
        record.pairs = record.pairs.into_iter().filter(is_new).unique().collect();
        let record = LogRecord::Chunk(record);
        self.log.append(&record)?;
        if let LogRecord::Chunk(record) = &record {
            self.stats.add_chunk(record);
        }
        self.show_progress();
        Ok(())
    }

    /// Updates the progress bar with the campaign's totals. If the bar is hidden, prints them
    /// instead, at most once per `PROGRESS_PRINT_INTERVAL`.
    fn show_progress(&mut self) {
        let CampaignStats { programs, buckets, triples, .. } = &self.stats;
        let failures = buckets.values().filter(|bucket| !bucket.verified.is_empty()).count();
        let message = format!(
            "{programs} programs, {} runs, {failures} failure signatures, {} coverage triples",
            self.stats.count_executions(),
            triples.len()
        );
        let by_count = self
            .target_count
            .map_or(0.0, |target_count| *programs as f64 / target_count.max(1) as f64);
        let by_time = self
            .deadline
            .map_or(0.0, |end| self.started.elapsed().div_duration_f64(end - self.started));
        self.bar.set_position((by_count.max(by_time) * BAR_STEPS as f64) as u64);
        if self.bar.is_hidden() && self.last_printed.elapsed() >= PROGRESS_PRINT_INTERVAL {
            self.last_printed = Instant::now();
            console::print_info(&message);
        }
        self.bar.set_message(message);
    }

    /// Clears the progress bar, logs `End` unless a signal was received, and returns the totals.
    pub fn finish_recording(mut self) -> Result<CampaignStats> {
        self.bar.finish_and_clear();
        if !cancel::is_signalled() {
            self.log.append(&LogRecord::End)?;
        }
        Ok(self.stats)
    }
}
