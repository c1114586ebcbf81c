//! Checks values against a JSON Schema. A schema can refer to nothing outside itself.

use std::fmt;

use boon::{Compiler, SchemaIndex, Schemas, SchemeUrlLoader, ValidationError};
use serde_json::Value;

/// Faults of one value, past which they stop helping.
const MOST_FAULTS: usize = 5;

pub struct Validator {
    schemas: Schemas,
    root: SchemaIndex,
}

impl fmt::Debug for Validator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Validator").finish_non_exhaustive()
    }
}

impl Validator {
    pub fn new(schema: &Value) -> Result<Self, String> {
        const PLACE: &str = "https://schema.invalid/";
        let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
        // The default one reads files.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        let words = |error: boon::CompileError| {
            format!("{error:#}").replace(PLACE, "").split_whitespace().collect::<Vec<_>>().join(" ")
        };
        compiler.add_resource(PLACE, schema.clone()).map_err(words)?;
        let root = compiler.compile(PLACE, &mut schemas).map_err(words)?;
        Ok(Self { schemas, root })
    }

    /// Says what is wrong with `value`, if anything is.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        self.schemas.validate(value, self.root).map_err(|error| {
            let mut faults = Vec::new();
            leaves(&error, &mut faults);
            faults.join("; ")
        })
    }
}

fn leaves(error: &ValidationError, faults: &mut Vec<String>) {
    if faults.len() < MOST_FAULTS && error.causes.is_empty() {
        faults.push(match error.instance_location.to_string().strip_prefix('/') {
            Some(place) => format!("`{place}`: {}", error.kind),
            None => error.kind.to_string(),
        });
    }
    error.causes.iter().for_each(|cause| leaves(cause, faults));
}
