//! The programs of a campaign, in order: small and full-size ones, as the schedule interleaves them.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::{Context, Result};
use itertools::Itertools;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::chunk_sizer::MIN_SMALL_CHUNK_SIZE;
use super::guided_stream::{
    GuidedStream, INITIAL_UNFILTERED_COUNT, MAX_GENERATION_ATTEMPTS, NO_PROGRAM_MESSAGE,
    UNFILTERED_PROBABILITY,
};
use super::manifest::{GenerationTarget, Manifest};
pub use super::schedule::IndexedCase;
use super::schedule::{FULL_SIZE_PERIOD, ProgramKind, Schedule, compute_interleaved_index};
use super::sweep::{SweepPart, interleave_parts};
use crate::generate::{SmallGrammar, Sweep, sample_shallow};
use crate::model::TestCase;
use crate::sys::cancel::CancellationToken;

/// How many programs are generated side by side. The first chunk needs only the first epoch.
const EPOCH_SIZE: usize = MIN_SMALL_CHUNK_SIZE;

/// Generates the small programs of one family and language.
struct SmallSource<'a> {
    grammar: SmallGrammar,
    targets: Vec<&'a GenerationTarget>,
    sweep: Sweep,
}

/// Yields the selected programs of a manifest in index order.
pub struct ProgramStream<'a> {
    manifest: &'a Manifest,
    schedule: Schedule,
    /// Its indices are the ordinals of the full-size programs.
    full_size: GuidedStream<'a>,
    /// One for each part of the sweep.
    sources: Vec<SmallSource<'a>>,
    sweep_order: Vec<(usize, u16)>,
    is_selected: Arc<dyn Fn(u64) -> bool + Send + Sync + 'a>,
    next_index: u64,
    end: u64,
    /// The indices of the current epoch that have not been yielded, and its small programs.
    pending_indices: VecDeque<u64>,
    ready: VecDeque<IndexedCase>,
    cancellation: CancellationToken,
}

impl<'a> SmallSource<'a> {
    /// Builds the small grammar, targets and sweep for the family and language of `part`.
    fn new(manifest: &'a Manifest, part: &SweepPart) -> Result<SmallSource<'a>> {
        let settings = &manifest.settings;
        let family = settings.families.get(part.family).context(NO_PROGRAM_MESSAGE)?;
        let grammar =
            SmallGrammar::new(&family.parse_grammar()?, part.lang).context(NO_PROGRAM_MESSAGE)?;
        let targets = (manifest.targets.iter())
            .filter(|target| (target.family, target.lang) == (part.family, part.lang))
            .filter(|target| !target.small_depths.is_empty())
            .collect_vec();
        // Known triggers are left out, so that the order is the same in every workspace.
        let constraints = targets.iter().unique_by(|target| target.unsupported).map(|target| {
            let depths = target.small_depths.iter();
            depths.map(|&depth| target.build_constraints(settings, depth, false)).collect()
        });
        let sweep = Sweep::new(grammar.clone(), constraints.collect());
        Ok(SmallSource { grammar, targets, sweep })
    }

    /// Advances the sweep to its program number `ordinal`. Returns `None` if cancelled first.
    fn advance_sweep(
        &mut self,
        ordinal: u16,
        cancellation: CancellationToken,
    ) -> Result<Option<TestCase>> {
        while !cancellation.is_cancelled() {
            let case = self.sweep.generate_next()?;
            if self.sweep.program_count() > usize::from(ordinal) {
                return Ok(Some(case));
            }
        }
        Ok(None)
    }
}

/// Returns the random state of the small program at `index`, and whether it ignores known findings.
fn create_small_rng(seed: u64, index: u64) -> (ChaCha8Rng, bool) {
    // The full-size programs use the streams of `seed` itself.
    let mut rng = ChaCha8Rng::seed_from_u64(!seed);
    rng.set_stream(index);
    let is_unfiltered = index < INITIAL_UNFILTERED_COUNT || rng.random_bool(UNFILTERED_PROBABILITY);
    (rng, is_unfiltered)
}

impl<'a> ProgramStream<'a> {
    /// Creates a stream of the programs whose index is below `end` and satisfies `is_selected`.
    pub fn new(
        manifest: &'a Manifest,
        end: u64,
        is_selected: impl Fn(u64) -> bool + Send + Sync + 'a,
        cancellation: CancellationToken,
    ) -> Result<ProgramStream<'a>> {
        let schedule = manifest.get_schedule();
        let end = schedule.get_program_count().map_or(end, |count| count.min(end));
        let is_selected = Arc::new(is_selected);
        let (is_index_selected, is_interleaved) = (is_selected.clone(), schedule.sweep_length > 0);
        let full_size = GuidedStream::new(
            manifest,
            if is_interleaved { end.div_ceil(FULL_SIZE_PERIOD) } else { end },
            move |ordinal| {
                is_index_selected(match is_interleaved {
                    true => compute_interleaved_index(ordinal),
                    false => ordinal,
                })
            },
            cancellation,
        )?;
        let sources = manifest.sweep.par_iter().map(|part| SmallSource::new(manifest, part));
        Ok(ProgramStream {
            manifest,
            schedule,
            full_size,
            sources: sources.collect::<Result<_>>()?,
            sweep_order: interleave_parts(&manifest.sweep),
            is_selected,
            next_index: 0,
            end,
            pending_indices: VecDeque::new(),
            ready: VecDeque::new(),
            cancellation,
        })
    }

    /// Selects the next indices, and generates the small programs among them.
    fn generate_epoch(&mut self) -> Result<()> {
        let indices = (self.next_index..self.end)
            .filter(|&index| (self.is_selected)(index))
            .take(EPOCH_SIZE)
            .collect_vec();
        self.next_index = indices.last().map_or(self.end, |last| last + 1);
        let mut epoch = self.generate_sweep_programs(&indices)?;
        let random_programs = (indices.par_iter())
            .filter(|&&index| self.schedule.classify_index(index).0 == ProgramKind::Small)
            .map(|&index| self.generate_small_program(index));
        epoch.extend(random_programs.collect::<Result<Vec<_>>>()?);
        if !self.cancellation.is_cancelled() {
            epoch.sort_by_key(|indexed_case| indexed_case.index);
            (self.pending_indices, self.ready) = (indices.into(), epoch.into());
        }
        Ok(())
    }

    /// Generates the sweep programs among `indices`. Only the parts that have one are advanced.
    fn generate_sweep_programs(&mut self, indices: &[u64]) -> Result<Vec<IndexedCase>> {
        let mut requests = vec![Vec::new(); self.sources.len()];
        for &index in indices {
            if let (kind @ ProgramKind::Sweep, ordinal) = self.schedule.classify_index(index) {
                let (part_index, ordinal) = self.sweep_order[ordinal as usize];
                requests[part_index].push((index, kind, ordinal));
            }
        }
        let (seed, cancellation) = (self.manifest.settings.seed, self.cancellation);
        let programs =
            self.sources.par_iter_mut().zip(requests).flat_map_iter(|(source, requests)| {
                requests.into_iter().filter_map(move |(index, kind, ordinal)| {
                    let (_, ignores_known_findings) = create_small_rng(seed, index);
                    let case = source.advance_sweep(ordinal, cancellation).transpose()?;
                    Some(case.map(|case| IndexedCase { index, case, kind, ignores_known_findings }))
                })
            });
        programs.collect()
    }

    /// Generates the small program at `index`, which is after the sweep.
    fn generate_small_program(&self, index: u64) -> Result<IndexedCase> {
        let settings = &self.manifest.settings;
        let (mut rng, mut ignores_known_findings) = create_small_rng(settings.seed, index);
        let generated = (0..MAX_GENERATION_ATTEMPTS).find_map(|attempt| {
            // Some requests cannot be met without a known trigger.
            ignores_known_findings |= attempt == MAX_GENERATION_ATTEMPTS / 2;
            let source = self.sources.choose(&mut rng)?;
            let target = source.targets.choose(&mut rng)?;
            let depth = *sample_shallow(&target.small_depths, &mut rng)?;
            let constraints = target.build_constraints(settings, depth, !ignores_known_findings);
            source.grammar.generate_program(&constraints, &mut rng).ok()
        });
        let case = generated.context(NO_PROGRAM_MESSAGE)?.into();
        Ok(IndexedCase { index, case, kind: ProgramKind::Small, ignores_known_findings })
    }
}

impl Iterator for ProgramStream<'_> {
    type Item = Result<IndexedCase>;

    fn next(&mut self) -> Option<Result<IndexedCase>> {
        if self.sources.is_empty() && !self.schedule.is_sweep_only {
            return self.full_size.next();
        }
        while self.pending_indices.is_empty()
            && self.next_index < self.end
            && !self.cancellation.is_cancelled()
        {
            if let Err(error) = self.generate_epoch() {
                self.next_index = self.end;
                return Some(Err(error));
            }
        }
        let index = self.pending_indices.pop_front()?;
        let (kind, _) = self.schedule.classify_index(index);
        if kind.is_small() {
            return self.ready.pop_front().map(Ok);
        }
        Some(self.full_size.next()?.map(|indexed_case| IndexedCase { index, kind, ..indexed_case }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::campaign::{Family, Settings, SweepMode};
    use crate::finding::FindingIndex;
    use crate::ir::{Feature, Features, Lang};
    use crate::store::Workspace;

    fn create_settings(seed: u64, sweep: SweepMode) -> Settings {
        Settings {
            seed,
            families: ["deep-copy", "lifetime"]
                .map(|name| Family::from_argument(name).unwrap())
                .into(),
            langs: vec![Lang::C],
            depths: "1-2".parse().unwrap(),
            require: Features::empty(),
            exclude: Features::empty(),
            use_seeds: false,
            use_known: false,
            guided: false,
            toolchains: Vec::new(),
            sweep,
        }
    }

    /// Builds a manifest whose sweep has at most 20 programs in each part.
    fn create_manifest(settings: Settings) -> Result<Manifest> {
        let directory = tempfile::tempdir()?;
        let workspace = Workspace::open(directory.path())?;
        let mut manifest =
            Manifest::from_settings(settings, &workspace, &[], &FindingIndex::default())?;
        manifest.sweep.iter_mut().for_each(|part| part.length = 20);
        Ok(manifest)
    }

    fn generate_cases(manifest: &Manifest, end: u64, step: u64) -> Vec<IndexedCase> {
        let is_selected = |index| index % step == 0;
        let stream = ProgramStream::new(manifest, end, is_selected, CancellationToken::default());
        stream.unwrap().try_collect().unwrap()
    }

    fn list_ids<'a>(cases: impl IntoIterator<Item = &'a IndexedCase>) -> Vec<&'a str> {
        cases.into_iter().map(|indexed_case| indexed_case.case.id()).collect()
    }

    fn list_ids_of_kind(cases: &[IndexedCase], kind: ProgramKind) -> Vec<&str> {
        list_ids(cases.iter().filter(|indexed_case| indexed_case.kind == kind))
    }

    #[test]
    fn program_depends_only_on_the_manifest_and_its_index() {
        let manifest = create_manifest(create_settings(1, SweepMode::First)).unwrap();
        let cases = generate_cases(&manifest, 90, 1);
        assert!(cases.iter().map(|indexed_case| indexed_case.index).eq(0..90));
        assert_eq!(list_ids(&generate_cases(&manifest, 90, 3)), list_ids(cases.iter().step_by(3)));
    }

    #[test]
    fn seed_changes_every_sequence_but_the_sweep() {
        let [first, second, only] =
            [(1, SweepMode::First), (2, SweepMode::First), (3, SweepMode::Only)].map(
                |(seed, mode)| {
                    generate_cases(&create_manifest(create_settings(seed, mode)).unwrap(), 64, 1)
                },
            );
        for cases in [&first, &second] {
            assert_eq!(list_ids_of_kind(cases, ProgramKind::Sweep), list_ids(&only));
        }
        assert_eq!(only.len(), 40);
        for kind in [ProgramKind::Small, ProgramKind::Interleaved] {
            assert_ne!(list_ids_of_kind(&first, kind), list_ids_of_kind(&second, kind));
        }
    }

    #[test]
    fn manifest_without_sweep_keys_has_the_programs_of_no_sweep() {
        let manifest = create_manifest(create_settings(1, SweepMode::First)).unwrap();
        let mut stored = serde_json::to_value(&manifest).unwrap();
        assert!(stored["settings"].get("sweep").is_none());
        stored.as_object_mut().unwrap().remove("sweep");
        let stored = generate_cases(&serde_json::from_value(stored).unwrap(), 20, 1);
        let disabled = create_manifest(create_settings(1, SweepMode::Off)).unwrap();
        let disabled = generate_cases(&disabled, 20, 1);
        assert_eq!(list_ids_of_kind(&stored, ProgramKind::FullSize), list_ids(&disabled));
        let interleaved = generate_cases(&manifest, 64, 1);
        assert_eq!(
            list_ids_of_kind(&interleaved, ProgramKind::Interleaved),
            list_ids(&stored[..4])
        );
    }

    #[test]
    fn sweep_obeys_required_and_excluded_features() {
        let (require, exclude) = (Feature::Update.into(), Feature::DataRegion.into());
        let settings = Settings { require, exclude, ..create_settings(1, SweepMode::Only) };
        for IndexedCase { case, .. } in generate_cases(&create_manifest(settings).unwrap(), 8, 1) {
            assert_eq!(case.analysis.features & (require | exclude), require);
        }
    }

    #[test]
    fn campaign_without_small_programs_has_no_sweep() {
        let families = vec![Family::from_argument("multithread").unwrap()];
        let create = |mode| {
            create_manifest(Settings { families: families.clone(), ..create_settings(1, mode) })
        };
        assert!(create(SweepMode::First).unwrap().sweep.is_empty());
        assert!(create(SweepMode::Only).unwrap_err().to_string().contains("no small program"));
    }
}
