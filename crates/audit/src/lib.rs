//! The record of what toprope decided and ran.
