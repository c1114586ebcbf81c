//! Recognises secrets, and masks and redacts them.
