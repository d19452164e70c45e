//! The SVG coordinates of the plot of coverage and findings over time.

use itertools::Itertools;
use jiff::Timestamp;

const LEFT: f64 = 60.0;
const RIGHT: f64 = 900.0;
const TOP: f64 = 16.0;
const BOTTOM: f64 = 216.0;
const INTERVALS: u32 = 4;

/// The totals of a workspace's campaigns at one time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CoverageSample {
    /// The time of the sample.
    pub time: Timestamp,
    /// The number of programs tested until then.
    pub program_count: u64,
    /// The number of coverage triples that those reached.
    pub triple_count: usize,
}

/// Everything that the template draws.
#[derive(Debug)]
pub(super) struct Plot {
    /// SVG path data.
    pub coverage: String,
    /// SVG path data.
    pub findings: String,
    /// The y coordinate, coverage label and findings label of each grid line.
    pub grid_lines: Vec<(f64, u64, u64)>,
    /// The x coordinate and label of each tick on the time axis.
    pub times: Vec<(f64, String)>,
    /// The x coordinate after which there is no new finding and no new coverage.
    pub plateau_start: f64,
    /// The totals, and whether the campaign has reached a plateau.
    pub caption: String,
}

/// Returns the smallest round step of which [`INTERVALS`] reach `maximum`.
fn compute_axis_step(maximum: u64) -> u64 {
    let steps = (0..18).flat_map(|power| [1, 2, 3, 5].map(|digit| digit * 10_u64.pow(power)));
    steps.into_iter().find(|step| step * u64::from(INTERVALS) >= maximum).unwrap_or(maximum)
}

impl Plot {
    /// Returns `None` if there is nothing to draw. `history` is sorted by time, and `defect_times` has the
    /// time of each defect's first failure.
    pub(super) fn new(history: &[CoverageSample], defect_times: &[Timestamp]) -> Option<Plot> {
        let times = history.iter().map(|sample| sample.time).chain(defect_times.iter().copied());
        let (start, end) = times.minmax().into_option()?;
        let span = end.duration_since(start);
        let to_x = |time: Timestamp| {
            let fraction = time.duration_since(start).as_secs_f64() / span.as_secs_f64().max(0.001);
            (LEFT + fraction * (RIGHT - LEFT)).round()
        };
        let to_y = |value: u64, step: u64| {
            (BOTTOM - value as f64 / step as f64 * (BOTTOM - TOP) / f64::from(INTERVALS)).round()
        };
        let build_step_path = |values: &[(Timestamp, u64)]| {
            let step = compute_axis_step(values.last().map_or(0, |last| last.1));
            let corners = values.iter().map(|&(time, value)| (to_x(time), to_y(value, step)));
            let steps = corners.dedup_by(|left, right| left.1 == right.1);
            let path = steps.map(|(x, y)| format!("H{x}V{y}")).join("");
            (format!("M{LEFT} {BOTTOM}{path}H{RIGHT}"), step)
        };
        let growth = history.iter().dedup_by(|left, right| left.triple_count == right.triple_count);
        let growth = growth.map(|sample| (sample.time, sample.triple_count as u64)).collect_vec();
        let defect_times = defect_times.iter().copied().sorted().zip(1..).collect_vec();
        let (coverage, coverage_step) = build_step_path(&growth);
        let (findings, findings_step) = build_step_path(&defect_times);
        let [last_growth, last_defect] =
            [growth, defect_times].map(|list| list.last().map(|last| last.0));
        let format = if span.as_hours() < 3 { "%b %d %H:%M:%S" } else { "%b %d %H:%M" };
        let get_tick_time =
            |index: u32| start + span.mul_f64(f64::from(index) / f64::from(INTERVALS));
        let build_grid_line =
            |index: u64| (to_y(index, 1), index * coverage_step, index * findings_step);
        Some(Plot {
            coverage,
            findings,
            grid_lines: (0..=u64::from(INTERVALS)).map(build_grid_line).collect(),
            times: (0..=INTERVALS)
                .map(|index| {
                    (to_x(get_tick_time(index)), get_tick_time(index).strftime(format).to_string())
                })
                .dedup()
                .collect(),
            plateau_start: last_growth
                .map_or(RIGHT, |time| to_x(time.max(last_defect.unwrap_or(time)))),
            caption: format_caption(history, last_growth, last_defect),
        })
    }

    /// Returns the distance from `plateau_start` to the plot's right edge, in plot x coordinates.
    pub(super) fn get_plateau_width(&self) -> f64 {
        RIGHT - self.plateau_start
    }
}

/// Formats the totals of `history` and the program counts since the last new triple (`growth`) and
/// defect (`defect_times`). Reports a plateau if both are at least half of all programs.
fn format_caption(
    history: &[CoverageSample],
    growth: Option<Timestamp>,
    defect_times: Option<Timestamp>,
) -> String {
    let Some((programs, triples)) =
        history.last().map(|last| (last.program_count, last.triple_count))
    else {
        return "This workspace holds no record of a campaign.".into();
    };
    // The first sample at or after an event is the first that can include it.
    let count_programs_since = |event: Option<Timestamp>| match event {
        Some(time) => history
            .iter()
            .find(|sample| sample.time >= time)
            .map_or(0, |sample| programs - sample.program_count),
        None => programs,
    };
    let (programs_since_growth, programs_since_defect) =
        (count_programs_since(growth), count_programs_since(defect_times));
    let has_plateau =
        programs > 0 && programs_since_growth.min(programs_since_defect) * 2 >= programs;
    let progress = format!(
        "Programs since the last new triple: {programs_since_growth}; since the last new defect: {programs_since_defect}."
    );
    let advice = if has_plateau {
        " The campaign has reached a plateau: try other families or compilers."
    } else {
        ""
    };
    format!("{programs} programs reached {triples} triples. {progress}{advice}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn to_timestamp(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn create_history() -> Vec<CoverageSample> {
        let sample = |(time, count)| CoverageSample {
            time: to_timestamp(time),
            program_count: time as u64,
            triple_count: count,
        };
        [(0, 0), (20, 200), (40, 400), (70, 400), (100, 400)].map(sample).to_vec()
    }

    #[test]
    fn plot_reports_plateau_when_second_half_adds_no_coverage() {
        let plateau = Plot::new(&create_history(), &[to_timestamp(20)]).unwrap();
        assert_eq!(plateau.coverage, "M60 216H60V216H228V116H396V16H900");
        assert_eq!(plateau.plateau_start, 396.0);
        assert!(plateau.caption.contains("new triple: 60") && plateau.caption.contains("plateau"));
        let growing = Plot::new(&create_history(), &[to_timestamp(65), to_timestamp(20)]).unwrap();
        assert!(growing.caption.ends_with("new defect: 30."), "{}", growing.caption);
    }

    #[test]
    fn plot_needs_at_least_one_timestamp() {
        assert_eq!(Plot::new(&[], &[to_timestamp(5)]).unwrap().findings, "M60 216H60V166H900");
        assert!(Plot::new(&[], &[]).is_none());
    }
}
