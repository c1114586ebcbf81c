//! Git's delta format: copies from a base, and literal bytes.

use super::{Budget, SIZE_LIMIT};

/// A number in groups of seven bits, the lowest first.
pub fn size(input: &mut &[u8]) -> Option<usize> {
    let mut value = 0;
    for shift in (0..28).step_by(7) {
        let byte = *input.split_off_first()?;
        value |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

/// A little-endian number of which only the bytes named in `present` are stored.
fn sparse(input: &mut &[u8], present: u8) -> Option<usize> {
    (0..4)
        .filter(|byte| present >> byte & 1 == 1)
        .try_fold(0, |value, byte| Some(value | usize::from(*input.split_off_first()?) << (8 * byte)))
}

pub fn apply(base: &[u8], mut delta: &[u8], budget: &mut Budget) -> Option<Vec<u8>> {
    size(&mut delta).filter(|&length| length == base.len())?;
    let length = size(&mut delta).filter(|&length| length <= SIZE_LIMIT)?;
    budget.spend(length)?;
    let mut result = Vec::with_capacity(length);
    while let Some(&instruction) = delta.split_off_first() {
        let piece = match instruction {
            0 => return None,
            1..0x80 => delta.split_off(..usize::from(instruction))?,
            _ => {
                let start = sparse(&mut delta, instruction & 0xf)?;
                let count = sparse(&mut delta, instruction >> 4 & 7)?;
                base.get(start..)?.get(..if count == 0 { 0x10000 } else { count })?
            }
        };
        if piece.len() > length - result.len() {
            return None;
        }
        result.extend_from_slice(piece);
    }
    (result.len() == length).then_some(result)
}
