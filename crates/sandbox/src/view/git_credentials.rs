//! Takes tokens and passwords out of a git configuration, and puts them back.

use bstr::ByteSlice;
use toprope_git::config::{self, Entry};

/// The configuration without its credentials. `None` if it has none.
pub fn without(entries: &[Entry]) -> Option<Vec<u8>> {
    let kept: Vec<Entry> = entries.iter().filter_map(stripped).collect();
    (kept != entries).then(|| config::render(&kept))
}

/// `edited`, which began as `real` without its credentials, with those that still apply.
pub fn restored(edited: &[Entry], real: &[Entry]) -> Vec<u8> {
    let pairs: Vec<_> = real.iter().filter_map(|source| Some((stripped(source)?, source))).collect();
    // Entries that differ only in their credentials look alike, so each is used once, in order.
    let mut unused: Vec<_> = pairs.iter().collect();
    let restore = |entry: &Entry| {
        if let Some(at) = unused.iter().position(|(seen, _)| seen == entry) {
            return unused.remove(at).1.clone();
        }
        // By name and not by key, so that a remote keeps its token when it is renamed.
        let renamed = pairs
            .iter()
            .rfind(|(seen, _)| seen.name() == b"url" && entry.name() == b"url" && seen.value == entry.value);
        Entry { key: entry.key.clone(), value: renamed.map_or(entry, |(_, source)| source).value.clone() }
    };
    let unseen = real.iter().filter(|entry| stripped(entry).is_none()).cloned();
    config::render(&edited.iter().map(restore).chain(unseen).collect::<Vec<_>>())
}

fn stripped(entry: &Entry) -> Option<Entry> {
    let clean = |text: &[u8]| toprope_secrets::strip_url_credentials(text).into_owned().into();
    let entry = Entry { key: clean(&entry.key), value: entry.value.as_ref().map(|value| clean(value)) };
    let (name, value) =
        (entry.name().to_str_lossy(), entry.value.as_ref().map(|value| value.to_str_lossy()).unwrap_or_default());
    let is_secret = name == "extraheader"
        || (entry.section() == b"credential" && value.contains("password="))
        || (entry.section() != b"alias"
            && ["token", "pass", "password", "secret", "apikey"].iter().any(|word| name.ends_with(word)))
        || [&entry.key.to_str_lossy(), &value].iter().any(|text| toprope_secrets::find_token(text).is_some());
    (!is_secret).then_some(entry)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_keeps_the_credentials_that_it_could_not_see() {
        let real = [
            Entry::new("remote.origin.url", "https://me:hunter2@code.example.test/a.git"),
            Entry::new("http.extraheader", "Authorization: basic hunter3"),
        ];
        let mut seen = config::parse(&without(&real).unwrap()).unwrap();
        assert_eq!(seen, [Entry::new("remote.origin.url", "https://code.example.test/a.git")]);

        seen[0].key = "remote.upstream.url".into();
        seen.push(Entry::new("remote.other.url", "https://other.example.test/a.git"));
        let expected = [
            Entry::new("remote.upstream.url", "https://me:hunter2@code.example.test/a.git"),
            seen[1].clone(),
            real[1].clone(),
        ];
        assert_eq!(config::parse(&restored(&seen, &real)).unwrap(), expected);
    }

    #[test]
    fn what_is_written_back_unchanged_loses_nothing() {
        let real = [
            Entry::new("lfs.https://me:hunter2@code.example.test/.url", "a"),
            Entry::new("remote.origin.pushurl", "https://me:hunter3@code.example.test/a.git"),
            Entry::new("remote.origin.pushurl", "https://you:hunter4@code.example.test/a.git"),
        ];
        let seen = config::parse(&without(&real).unwrap()).unwrap();
        assert_eq!(config::parse(&restored(&seen, &real)).unwrap(), real);
    }
}
