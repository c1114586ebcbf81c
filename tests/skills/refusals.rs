//! A bad package is refused whole, and leaves nothing behind.

use crate::common::World;
use crate::shop::*;

#[track_caller]
fn refused(world: &World, source: &str, why: &str) {
    world.skill(&format!("inspect {source}")).exits(4).says(&["refused", why]);
    world.skill(&format!("add --yes --force {source}")).exits(4).says(&["refused", why]);
    assert_eq!(world.host("ls -A").stdout, ".git\nREADME.md\n");
    assert!(!world.exists(world.state.join("skills.json")));
}

#[test]
fn a_bad_folder_is_refused() {
    let world = shop("true");
    world.write(world.outside.join("fake.key"), "FAKE KEY");
    let name = |name: &str| format!("sed -i 's|name: demo|name: {name}|' SKILL.md");
    for (spoil, why) in [
        ("ln -s ../fake.key data.txt", "leaves the package"),
        ("ln -s /etc data", "leaves the package"),
        ("ln -s ../../fake.key scripts/b; ln -s scripts/b a", "leaves the package"),
        ("ln -s a b; ln -s b a", "loop"),
        ("ln -s . self", "link within"),
        ("ln -s gone a", "link to nothing"),
        ("mkfifo pipe", "pipe"),
        ("touch Notes notes", "letter case"),
        ("mkdir Scripts; touch Scripts/x", "letter case"),
        ("touch 'a\\b'", "in its name"),
        ("mkdir scripts/.git; touch scripts/.git/config", "git directory"),
        ("cp SKILL.md scripts/", "second entry point"),
        ("mv SKILL.md skill.md", "spelt SKILL.md"),
        ("rm SKILL.md", "no SKILL.md"),
        ("echo text > SKILL.md", "frontmatter"),
        ("sed -i /description/d SKILL.md", "`description`"),
        ("sed -i '2a name: other' SKILL.md", "not valid YAML"),
        (
            "for n in 9 8 7 6 5 4 3 2 1; do m=\\*a$((n-1)); sed -i \"3a a$n: &a$n [$m, $m, $m, $m, $m]\" SKILL.md; done; sed -i '3a a0: &a0 x' SKILL.md",
            "budget",
        ),
        ("iconv -t utf-16 SKILL.md > x; mv x SKILL.md", "UTF-8"),
        (&name("../../escape"), "no valid name"),
        (&name("Demo"), "no valid name"),
        ("truncate -s 17M big", "16 MiB"),
        ("truncate -s 15M a b c d e", "64 MiB"),
        ("seq 2001 | xargs touch", "2,000 files"),
    ] {
        world.host(&format!("cd ../outside; rm -rf bad; cp -r demo bad; cd bad; {spoil}"));
        refused(&world, "../outside/bad", why);
    }
    world.host("cd ../outside/demo; ln -s scripts/run.sh again.sh; ln -s scripts more");
    world.skill("add --yes ../outside/demo").ok();
    world.host("cd .agents/skills/demo; test -z \"$(find . -type l)\"; cmp again.sh more/run.sh");
}

const ARCHIVER: &str = r#"
import io, sys, tarfile, warnings, zipfile
warnings.simplefilter("ignore")
form, name, kind = sys.argv[1:]
entries = [("demo/SKILL.md", "file", open("../outside/demo/SKILL.md", "rb").read())]
content = {"huge": bytes(17 << 20), "link": b"../../fake.key", "hard": b"/etc/hostname"}.get(kind, b"x")
entries += [(f"{name}{n}", "file", bytes(15 << 20)) for n in range(18)] if kind == "bomb" else [(name, kind, content)]
if form == "zip":
    with zipfile.ZipFile("../outside/package", "w") as archive:
        for name, kind, content in entries:
            info = zipfile.ZipInfo(name)
            info.external_attr = {"link": 0o120777, "fifo": 0o010644}.get(kind, 0o104755) << 16
            archive.writestr(info, content, zipfile.ZIP_DEFLATED, 1)
else:
    with tarfile.open("../outside/package", "w:gz", compresslevel=1) as archive:
        for name, kind, content in entries:
            info = tarfile.TarInfo(name)
            info.type = {"link": tarfile.SYMTYPE, "hard": tarfile.LNKTYPE, "fifo": tarfile.FIFOTYPE}.get(kind, tarfile.REGTYPE)
            info.mode, info.size = 0o4755, len(content) * info.isreg()
            info.linkname = "" if info.isreg() else content.decode()
            archive.addfile(info, io.BytesIO(content))
"#;

#[test]
fn a_bad_archive_is_refused() {
    let world = shop("true");
    let archiver = world.write(world.root.join("archiver.py"), ARCHIVER);
    let make = |arguments: &str| world.host(&format!("python3 {} {arguments}", archiver.display()));
    let absolute = format!("{} file", world.outside.join("planted").display());
    for form in ["zip", "tar"] {
        for (entry, why) in [
            (&*absolute, "absolute"),
            ("demo/../../planted file", "`..`"),
            ("demo/SKILL.md file", "twice"),
            ("demo/./SKILL.md file", "twice"),
            ("demo/skill.MD file", "letter case"),
            ("demo/SKILL.md/x file", "both a file and a directory"),
            ("demo/data link", "leaves the package"),
            ("demo/pipe fifo", "pipe"),
            ("demo/big huge", "16 MiB"),
        ] {
            make(&format!("{form} {entry}"));
            refused(&world, "../outside/package", why);
        }
    }
    make("tar demo/data hard");
    refused(&world, "../outside/package", "leaves the package");
    make("tar other/part bomb");
    world.skill("inspect ../outside/package").exits(4).says(&["256 MiB"]);
    world.host("echo text > ../outside/package");
    refused(&world, "../outside/package", "no sound");
    assert!(!world.exists(world.outside.join("planted")));

    for form in ["zip", "tar"] {
        make(&format!("{form} demo/run.py file"));
        world.skill("add --yes ../outside/package").ok();
        let modes = world.host("cd .agents/skills/demo; stat -c %a SKILL.md run.py").stdout;
        assert_eq!(modes, "644\n755\n");
        world.skill("remove demo").ok();
    }
}

#[test]
fn a_repository_is_fetched_without_running_any_of_it() {
    let world = shop("true");
    let url = format!("file://{}", world.outside.display());
    world.host(
        "cd ../outside; git init -q; echo '* filter=mark' > demo/.gitattributes; ln -s /etc unrelated
        ln -s ../unrelated demo/out; git add .; git commit -qm 1; git tag linked
        git rm -q demo/out; git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),demo/sub; git commit -qm 2
        git tag nested; git rm -q --cached demo/sub; git commit -qm 3
        git config --global filter.mark.smudge 'touch ~/ran; cat'; git config --global core.hooksPath ~/hooks
        git config --global protocol.ext.allow always",
    );
    for hook in ["post-checkout", "reference-transaction"] {
        world.write_program(world.home.join("hooks").join(hook), "#!/bin/sh\ntouch ~/ran\n");
    }
    refused(&world, &format!("{url}#linked"), "leaves the package");
    refused(&world, &format!("{url}#nested"), "submodule");
    world.skill(&format!("inspect ext::{}", world.home.join("hooks/post-checkout").display())).exits(2);
    world.skill(&format!("add --yes {url}")).ok();
    assert!(!world.exists(world.home.join("ran")));
    world.host(&format!("git clone -q {url} ../clone; test -e ~/ran"));
}

#[test]
fn a_destination_that_leaves_the_project_is_refused() {
    let world = shop("true");
    world.host("mkdir ../elsewhere; ln -s ../elsewhere .agents");
    world.skill("add --yes ../outside/demo").exits(4).says(&[".agents", "no directory of this project"]);
    assert_eq!(world.host("ls -A ../elsewhere").stdout, "");
    world.host("rm .agents; mkdir -p .agents/skills .claude; ln -s ../.agents/skills .claude/skills");
    world.skill("add --yes ../outside/demo").ok();
    world.skill("verify").ok();

    world.host("sed -i 's|\"demo\": {|\"../x\": {|' .agents/skills.lock");
    world.skill("add --yes").exits(2).says(&["skills.lock", "no valid name"]);
}

#[test]
fn a_source_of_too_many_entries_is_refused() {
    let world = shop("true");
    let url = format!("file://{}", world.outside.display());
    world.host(
        "cd ../outside; git init -q; git add .; git commit -qm 1; empty=$(git hash-object -w /dev/null)
        for count in 99998 99999; do
            tree=$({ git ls-tree HEAD; seq -f \"100644 blob $empty\t%g\" $count; } | git mktree)
            git tag $count $(git commit-tree -m more $tree)
        done
        git archive 99999 > ../many.tar",
    );
    refused(&world, &format!("{url}#99999"), "100,000 entries");
    refused(&world, "../many.tar", "100,000 entries");
    world.skill(&format!("inspect {url}#99998")).ok();
}
