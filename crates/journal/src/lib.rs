//! Saves what a run is about to lose, and takes the run back.
