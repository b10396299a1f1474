//! Libraries of functions.

mod catalog;
mod library;
mod survey;

pub use catalog::{Catalog, CatalogStatistics, FunctionHandle, Policy, RecentFunctions};
pub use library::{Function, Library};
