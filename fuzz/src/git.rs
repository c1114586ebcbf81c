//! Git's files and messages.

use bstr::ByteSlice;
use miniz_oxide::deflate::compress_to_vec_zlib;
use sha1::{Digest, Sha1};
use toprope_git::{config, push, revert_staging, same_staging, signable};

use crate::dir::Dir;
use crate::history::{Cache, History};
use crate::id::Id;
use crate::objects::Objects;
use crate::script::Script;
use crate::{Target, parts, put, refs, scratch, seeds};

pub const ALL: &[Target] = &[
    Target { name: "git-config", run: configuration, seeds: || seeds([CONFIG]) },
    Target { name: "git-index", run: index, seeds: || seeds([2, 4].map(staged)) },
    Target { name: "git-objects", run: objects, seeds: || seeds([commit(), tag(), format!("100644 a\0{:20}", "")]) },
    Target { name: "git-pack", run: pack, seeds: || seeds([packed()]) },
    Target {
        name: "git-refs",
        run: references,
        seeds: || seeds([format!("{ID} {ID} {PERSON}\ta\n^{ID}"), "ref: refs/a".into()]),
    },
    Target { name: "git-push", run: updates, seeds: || seeds([format!("005c{ID} {ID} a/b\0c\n0000PACK")]) },
    Target { name: "git-signable", run: signable, seeds: || seeds([commit(), tag()]) },
    Target { name: "git-scripts", run: scripts, seeds: || seeds(SCRIPTS) },
];

const SCRIPTS: [&str; 3] =
    ["pick 0123 a\n\tx b\r\n# exec c\n", "ort\n", "[options]\n\tstrategy = ort\n\tstrategy-option = \"a\" ; b\n"];

const CONFIG: &str =
    "\u{feff}[core]\n\tbare ; a\n[remote \"a\\\"b\"] url = \"c \\n\" d\\\n e # f\r\n[a.B]\nworktree=1k\n";
const ID: &str = "0123456789012345678901234567890123456789";
const PERSON: &str = "A <a@b.test> 1700000000 +0000";

fn commit() -> String {
    format!("tree {ID}\nparent {ID}\nauthor {PERSON}\ncommitter {PERSON}\nencoding a\nmergetag b\n c\n\nd\n")
}

fn tag() -> String {
    format!("object {ID}\ntype commit\ntag a\ntagger {PERSON}\n\nb\n")
}

/// What is written back reads the same.
fn configuration(data: &[u8]) {
    let _ = config::check_change(CONFIG.as_bytes(), data, |_| false).map_err(|harm| harm.to_string());
    let Ok(entries) = config::parse(data) else { return };
    let again = config::parse(&config::render(&entries)).unwrap();
    let mut rest = entries.iter();
    // As in git, a NUL in a subsection ends the key, whose last part then keeps its case.
    assert!(
        data.contains(&0) || again.iter().all(|entry| rest.any(|own| own == entry)),
        "{entries:?} became {again:?}"
    );
}

/// An index with one entry, and a link to a shared one in version 4.
fn staged(version: u8) -> Vec<u8> {
    let name: &[u8] = if version == 4 { b"\0a/b\0" } else { b"a/b\0\0\0\0\0\0\0" };
    let bitmap = [&[0, 0, 0, 1, 0, 0, 0, 2, 0, 0, 0, 2][..], &[0; 11], &[1, 0, 0, 0, 0]].concat();
    let link = if version == 4 { [b"link\0\0\0\x4c", &[1; 20][..], &bitmap, &bitmap].concat() } else { Vec::new() };
    let stat = [&[0; 24][..], &0o100644_u32.to_be_bytes(), &[0; 12]].concat();
    [b"DIRC\0\0\0", &[version, 0, 0, 0, 1][..], &stat, &[7; 20], &[0, 3], name, &link, &[0; 20]].concat()
}

/// Taking back a change that was never made leaves what is staged.
fn index(data: &[u8]) {
    let dir = scratch("index");
    put(&dir, ".git/HEAD", b"ref: refs/heads/a\n");
    put(&dir, &format!(".git/sharedindex.{}", "01".repeat(20)), &staged(2));
    put(&dir, ".git/index", data);
    ["objects", "refs"].iter().for_each(|name| std::fs::create_dir_all(dir.join(".git").join(name)).unwrap());
    if let Ok(index) = toprope_git::Repository::at(&dir).unwrap().index() {
        let _ = (index.tracks("a/b".as_ref()), index.tracks_beneath("a".as_ref()), index.holds("a/b".as_ref(), b""));
    }
    if let Some(first) = revert_staging(data, &[]) {
        let second = revert_staging(&first.content, &[[data.into(), data.into()]]).unwrap();
        assert!(same_staging(&first.content, &second.content));
    }
}

fn objects(data: &[u8]) {
    let dir = scratch("objects");
    let store = |kind: &str, content: &[u8]| {
        let object = [format!("{kind} {}\0", content.len()).as_bytes(), content].concat();
        let name = hex::encode(Sha1::digest(&object));
        let path = put(&dir, &format!("objects/{}/{}", &name[..2], &name[2..]), &compress_to_vec_zlib(&object, 0));
        (name, path)
    };
    let tree = store("tree", data);
    let stored =
        [store("commit", format!("tree {}\n", tree.0).as_bytes()), store("commit", data), store("tag", data), tree];
    let (opened, mut cache) = (Dir::open(&dir).unwrap(), Cache::default());
    let mut history =
        History { objects: Objects::new(&opened, 1 << 24), cache: &mut cache, opaque: Default::default() };
    for (name, _) in &stored {
        history.held_by(Id::parse(name.as_bytes()).unwrap(), "a/b".as_ref());
    }
    stored.iter().for_each(|(_, path)| drop(std::fs::remove_file(path)));
}

/// Where to start, then a blob and a delta of it. They are not compressed, so that a mutation reaches the delta.
fn packed() -> Vec<u8> {
    let blob = [&[0x33][..], &compress_to_vec_zlib(b"abc", 0)].concat();
    [&[blob.len() as u8][..], &blob, &[0x67, blob.len() as u8], b"\x02\x03\x03\x91\x01\x02\x01d"].concat()
}

fn pack(data: &[u8]) {
    let Some((&offset, data)) = data.split_first() else { return };
    let [entries, delta] = parts(data);
    let (dir, id) = (scratch("pack"), Id::of_blob(b"bcd")[0]);
    let counts = (0..=255).flat_map(|byte| u32::from(byte >= id.bytes()[0]).to_be_bytes()).collect::<Vec<_>>();
    let index = [b"\xfftOc\0\0\0\x02", &counts[..], id.bytes(), &[0, 0, 0, 0, 0, 0, 0, offset], &[0; 40]].concat();
    put(&dir, "objects/pack/a.idx", &index);
    put(&dir, "objects/pack/a.pack", &[entries, &compress_to_vec_zlib(delta, 0)].concat());
    let found = Objects::new(&Dir::open(&dir).unwrap(), 1 << 20).read(id);
    assert!(found.is_none_or(|object| *object.content == *b"bcd"));
}

fn references(data: &[u8]) {
    let dir = scratch("refs");
    ["HEAD", "refs/a", "packed-refs", "logs/HEAD", "logs/refs/stash"]
        .iter()
        .for_each(|name| drop(put(&dir, name, data)));
    let dir = Dir::open(&dir).unwrap();
    let _ = (refs::Tips::read(&dir), refs::visited(&dir, std::time::UNIX_EPOCH), refs::head(&dir, &dir));
}

/// What has been read stands, whatever comes later.
fn updates(data: &[u8]) {
    let early = push::updates(&data[..data.len() * 3 / 4]);
    let whole = push::updates(data);
    assert!(early == Ok(None) || early == whole);
}

/// Whoever verifies the signature finds one maker, the one that was judged, and no earlier signature.
fn signable(data: &[u8]) {
    let Some(found) = signable::Signable::parse(data) else { return };
    assert!(data.starts_with(b"tree ") || data.starts_with(b"object "));
    let head: Vec<_> =
        data.split_str("\n").take_while(|line| !line.is_empty()).map(|line| line.to_str_lossy()).collect();
    assert!(!head.iter().any(|line| line.starts_with("gpgsig")));
    let makers = head.iter().filter_map(|line| line.strip_prefix("committer ").or(line.strip_prefix("tagger ")));
    // Git takes the first `<`, and the first `>` after it.
    let identities = makers.map(|maker| {
        let (name, rest) = maker.split_once('<').unwrap();
        signable::identity(name, rest.split_once('>').unwrap().0)
    });
    assert_eq!(identities.collect::<Vec<_>>(), [found.maker]);
}

/// Git finds no program in what is left of a paused rebase.
fn scripts(data: &[u8]) {
    let is_name = |strategy: &[u8]| strategy.trim_ascii().iter().all(u8::is_ascii_alphabetic);
    for line in Script::Todo.disarmed(data, b"").split_str("\n") {
        let line = line.trim_start_with(|c| " \t\r".contains(c));
        assert!(!["x ", "x\t", "exec ", "exec\t"].iter().any(|command| line.starts_with_str(command)));
    }
    assert!(is_name(&Script::Strategy.disarmed(data, b"")));
    for entry in config::parse(&Script::Options.disarmed(data, b"")).unwrap_or_default() {
        assert!(entry.key != "options.strategy" || entry.value.is_none_or(|name| is_name(&name)));
    }
}
