//! The hunks for one path. Secrets are taken out of both sides before they are compared.

use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use serde::Serialize;
use similar::TextDiff;
use toprope_secrets::{FileKind, mask, redact};

use super::{Difference, Side};
use crate::node::Kind;

const SIZE_LIMIT: u64 = 4 << 20;
/// After this, the patch is still right but may be longer than it need be.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Omitted {
    Binary,
    Large,
    Secret,
    NotKept,
}

impl Omitted {
    pub fn explain(self) -> &'static str {
        match self {
            Self::Binary => "binary",
            Self::Large => "too large to show",
            Self::Secret => "only masked lines or values differ",
            Self::NotKept => "changed since, so its content cannot be shown",
        }
    }
}

/// `None` if the content is the same.
pub type Patch = Result<Option<String>, Omitted>;

pub fn of(difference: &Difference, masks: bool) -> Patch {
    let sides = [difference.before.as_ref(), difference.after.as_ref()];
    if let [Some(before), Some(after)] = sides
        && before.node.stamp == after.node.stamp
        && (difference.renamed_from.is_some() || before.node.stamp.size > SIZE_LIMIT)
    {
        return Ok(None);
    }
    let (before, after) = (bytes(sides[0])?, bytes(sides[1])?);
    if before == after {
        return Ok(None);
    }
    let kind = difference.path.file_name().and_then(FileKind::of).filter(|_| masks);
    let (before, after) = (shown(kind, before)?, shown(kind, after)?);
    if before == after {
        return Err(Omitted::Secret);
    }
    Ok(Some(hunks(&before, &after, 3)))
}

/// The hunks of a unified diff, with so many lines of context. Each crate that compared texts itself would get its own
/// copy of the algorithms, which are large.
#[inline(never)]
pub fn hunks(before: &str, after: &str, context: usize) -> String {
    TextDiff::configure().timeout(PATIENCE).diff_lines(before, after).unified_diff().context_radius(context).to_string()
}

fn bytes(side: Option<&Side>) -> Result<Vec<u8>, Omitted> {
    let mut bytes = Vec::new();
    match side.map(|side| (side, &side.node.kind)) {
        Some((side, Kind::File)) if side.node.stamp.size > SIZE_LIMIT => return Err(Omitted::Large),
        Some((side, Kind::File)) => {
            let read = side.content().and_then(|content| content.bytes.take(SIZE_LIMIT).read_to_end(&mut bytes));
            read.map_err(|_| Omitted::NotKept)?;
        }
        Some((_, Kind::Symlink(target))) => bytes = [b"-> ", target.as_os_str().as_bytes(), b"\n"].concat(),
        _ => {}
    }
    Ok(bytes)
}

fn shown(kind: Option<FileKind>, bytes: Vec<u8>) -> Result<String, Omitted> {
    let masked = kind.filter(|_| !bytes.is_empty()).and_then(|kind| mask(kind, &bytes));
    let bytes = masked.map_or(bytes, |masked| masked.content);
    if bytes.contains(&0) {
        return Err(Omitted::Binary);
    }
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    Ok(redact(&text).into_owned())
}
