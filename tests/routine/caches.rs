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
