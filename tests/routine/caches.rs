//! Package caches that the host does not have yet.

use crate::common::Run;
use crate::support::*;

#[test]
fn pnpms_home_gets_a_private_store_and_stays_read_only() {
    let desk = Desk::new("");
    let home = desk.home.join(".local/share/pnpm");
    desk.write(home.join("pnpm"), "the program");
    let fill = "cd ~/.local/share/pnpm && mkdir -p store/v10 .tools/pnpm && echo x >store/v10/a";
    desk.jailed(&["--dry-run"], "true").finish();
    assert!(!desk.exists(home.join("store")));
    desk.jailed(&[], fill).finish().ok().quiet();
    desk.jailed(&[], "cd ~/.local/share/pnpm && ! echo x >pnpm").finish();
    assert_eq!(desk.read(home.join("pnpm")), "the program");
    assert!(!desk.exists(home.join("store/v10")) && !desk.exists(home.join(".tools/pnpm")));
}

#[test]
fn linters_keep_no_cache_in_a_read_only_workspace() {
    let desk = Desk::new("");
    let show = |mode| desk.run(&["--mode", mode], &["printenv", "RUFF_NO_CACHE", "MYPY_CACHE_DIR"]).finish().stdout;
    assert_eq!(show("plan"), "true\n/dev/null\n");
    assert_eq!(desk.jailed(&[], "touch a; echo $RUFF_NO_CACHE$MYPY_CACHE_DIR").finish().ok().stdout, "\n");
}

#[test]
fn corepack_keeps_its_mirror_and_its_cache_and_loses_its_token() {
    let desk = Desk::new("presets = ['packages']");
    let (home, mirror) = (desk.home.join("corepack"), "https://mirror.example.test");
    desk.write(home.join("pinned"), "cached\n");
    let settings = [
        ("COREPACK_HOME", home.to_str().unwrap()),
        ("COREPACK_NPM_REGISTRY", mirror),
        ("COREPACK_INTEGRITY_KEYS", "keys"),
        ("COREPACK_NPM_TOKEN", "token"),
    ];
    let script = "cd $COREPACK_HOME; cat pinned; touch new; echo $COREPACK_NPM_REGISTRY $COREPACK_INTEGRITY_KEYS $COREPACK_NPM_TOKEN";
    assert_eq!(desk.jailed(&[], script).envs(settings).finish().ok().stdout, format!("cached\n{mirror} keys\n"));
    assert!(!desk.exists(home.join("new")));
    let policy = |count| desk.toprope(&["policy", "show"]).envs(settings[..count].to_vec()).finish().ok().stdout;
    assert!(policy(2).contains(mirror) && !policy(1).contains(mirror));
}
