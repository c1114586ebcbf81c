//! Requests, rules, layers, decisions and grants.

pub mod grant;
pub mod list;
