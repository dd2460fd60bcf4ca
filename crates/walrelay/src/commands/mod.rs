//! The commands other than `run`. All but `check` need only the database.

mod check;
mod dead_letters;
mod init;
mod manual;
mod preview;
mod recover;
mod remove;
mod replay;
mod reshard;
mod sql;
mod status;
mod translate;

pub use check::check;
pub use dead_letters::dead_letters;
pub use init::init;
pub use manual::{completions, man};
pub use preview::preview;
pub use recover::recover;
pub use remove::remove;
pub use replay::replay;
pub use reshard::reshard;
pub use sql::sql;
pub use status::status;
pub use translate::translate;
