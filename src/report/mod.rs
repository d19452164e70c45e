//! Findings in other formats: a site, an advisory, tables and upstream tests.

mod advisory;
mod defect_table;
mod highlight;
mod page;
mod plot;
mod site;
mod upstream_test;

pub use advisory::{Advisory, AdvisoryEntry, write_advisory};
pub use defect_table::format_defect_tables;
pub use plot::CoverageSample;
pub use site::{check_site_directory, get_site_directory, write_site};
pub use upstream_test::{TestFormat, UpstreamTest, write_upstream_test};
